"""Map-style pipes."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from dataloader2._core.torch_imports import IterDataPipe, MapDataPipe, SequenceWrapper, map_pipes
from dataloader2.datapipes._base import functional, length_of
from dataloader2.datapipes.iter.transform.cache import unshared
from dataloader2.datapipes.iter.transform.splitting import kept_columns

Batcher = map_pipes.Batcher
Concater = map_pipes.Concater
Mapper = map_pipes.Mapper
Shuffler = map_pipes.Shuffler
Zipper = map_pipes.Zipper

__all__ = [
    "Batcher",
    "Concater",
    "InMemoryCacheHolder",
    "IterToMapConverter",
    "MapDataPipe",
    "Mapper",
    "SequenceWrapper",
    "Shuffler",
    "UnZipper",
    "Zipper",
]


class _Remembering(MapDataPipe[Any]):
    """Each copy of the pipe fills a table of its own, and no pickle holds one."""

    def __init__(self, source_datapipe: Any) -> None:
        self.source_datapipe = source_datapipe
        self._table: dict[Any, Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        return {**state, "_table": None}


@functional("in_memory_cache", on=MapDataPipe)
class InMemoryCacheHolder(_Remembering):
    """Looks up each index once."""

    def __init__(self, source_dp: Any) -> None:
        super().__init__(source_dp)

    def __getitem__(self, index: Any) -> Any:
        table = self._table = self._table or {}
        if index not in table:
            table[index] = self.source_datapipe[index]
        return unshared(table[index])

    def __len__(self) -> int:
        return length_of(self.source_datapipe)


@functional("to_map_datapipe")
class IterToMapConverter(_Remembering):
    """A table of a pipe's pairs of key and value, or those that `key_value_fn` makes, read at first use."""

    def __init__(self, datapipe: Any, key_value_fn: Callable[[Any], Any] | None = None) -> None:
        if not isinstance(datapipe, IterDataPipe):
            raise TypeError(f"to_map_datapipe needs an IterDataPipe, but got {type(datapipe).__name__}.")
        super().__init__(datapipe)
        self.key_value_fn = key_value_fn

    def __getitem__(self, index: Any) -> Any:
        try:
            return self._filled()[index]
        except KeyError:
            if self._table is None:  # raised while reading
                raise
            raise IndexError(f"to_map_datapipe holds nothing under the key {index!r:.80}.") from None

    def __len__(self) -> int:
        return len(self._filled())

    def _filled(self) -> dict[Any, Any]:
        if self._table is None:
            table = {}
            for item in self.source_datapipe:
                key, value = item if self.key_value_fn is None else self.key_value_fn(item)
                if key in table:
                    warnings.warn(f"to_map_datapipe keeps the last value for {key!r:.80}.", stacklevel=2)
                table[key] = value
            self._table = table
        return self._table


@functional("unzip", on=MapDataPipe)
class UnZipper(MapDataPipe[Any]):
    """A list of pipes, one for each column."""

    def __new__(
        cls, source_datapipe: Any, sequence_length: int, columns_to_skip: Sequence[int] | None = None
    ) -> Any:
        columns = kept_columns(sequence_length, columns_to_skip)
        return [Mapper(source_datapipe, operator.itemgetter(column)) for column in columns]
