"""Parquet, through pyarrow."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from dataloader2._core.permutation import shuffled
from dataloader2.datapipes.iter.files.damage import damaged, reading
from dataloader2.datapipes.iter.rows.storage import RangeFile

# A row group is decoded in pieces, since it may hold a gigabyte.
_BUFFER_BYTES = 1 << 20
_ROWS_AT_ONCE = 256


def load_pyarrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise ImportError("Reading Parquet needs pyarrow: pip install pyarrow") from error
    return pyarrow.parquet


def release_memory() -> None:
    """Arrow's allocator would keep what it has freed, which grows to many times what is in use."""
    import pyarrow

    pyarrow.default_memory_pool().release_unused()


class ParquetReader:
    """Gives the rows of one range after another. A range of the file's bytes stands for that share of rows.

    With a seed, the row groups are shuffled first. Those outside the ranges are not read.
    """

    def __init__(self, file: RangeFile, columns: Sequence[str] | None, seed: int | None) -> None:
        self._name, self._size, self._columns = file.name, file.size, columns
        with reading(file.name, "its footer"):
            self._file = load_pyarrow().ParquetFile(
                file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
        names, metadata = self._file.schema_arrow.names, self._file.metadata
        if missing := [column for column in columns or () if column not in names]:
            raise damaged(file.name, "its footer", f"it has no column {missing[0]!r}, only {names}")
        groups = range(metadata.num_row_groups)
        self._groups = groups if seed is None else shuffled(groups, seed)
        self._starts = [0, *itertools.accumulate(metadata.row_group(each).num_rows for each in self._groups)]
        self._index = -1  # of the open group
        self._batches: Iterator[Any] = iter(())
        self._batch: Any = ()
        self._first = 0  # the number of the batch's first row

    def read(self, start: int, stop: int) -> list[Any]:
        row, end = (self._starts[-1] * each // self._size for each in (start, stop))
        rows: list[Any] = []
        while row < end:
            index = bisect.bisect(self._starts, row) - 1
            place = f"row {row - self._starts[index]} of row group {self._groups[index]}"
            with reading(self._name, place):
                if index != self._index:
                    self._index, self._first, self._batch = index, self._starts[index], ()
                    self._batches = self._file.iter_batches(
                        _ROWS_AT_ONCE, [self._groups[index]], self._columns, use_threads=False
                    )
                while row >= self._first + len(self._batch):
                    self._first += len(self._batch)
                    self._batch = next(self._batches, None)
                    if self._batch is None:
                        raise EOFError("the row group has fewer rows than the footer says")
                found = self._batch[row - self._first : end - self._first].to_pylist()
            rows += found
            row += len(found)
        return rows
