"""Pipes that pick or rearrange the columns of tuples, lists and dicts."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from dataloader2.datapipes._base import SameLengthPipe, functional


class _RowMapper(SameLengthPipe):
    inputs_per_output = 1

    def __iter__(self) -> Iterator[Any]:
        for row in self.source_datapipe:
            yield self._mapped(row)

    def _mapped(self, row: Any) -> Any:
        raise NotImplementedError


def _listed(indices: Any) -> list[Any]:
    return list(indices) if isinstance(indices, list | tuple) else [indices]


def _columns(row: Any, wanted: list[Any], pipe: str) -> dict[Any, Any]:
    """The row by key or position, with a warning for each wanted one that it lacks."""
    if not isinstance(row, dict | list | tuple):
        raise TypeError(f"{pipe} needs tuples, lists or dicts, but got {type(row).__name__}.")
    columns = row if isinstance(row, dict) else dict(enumerate(row))
    for key in wanted:
        if key not in columns:
            warnings.warn(f"{pipe} passes over the column {key!r}, which an item lacks.", stacklevel=2)
    return columns


def _like(row: Any, columns: dict[Any, Any]) -> Any:
    if isinstance(row, dict):
        return columns
    return tuple(columns.values()) if isinstance(row, tuple) else list(columns.values())


@functional("slice")
class Slicer(_RowMapper):
    """`item[index:stop:step]`; for a dict or a list of indices, those columns in the item's own order."""

    def __init__(self, datapipe: Any, index: Any, stop: int | None = None, step: int | None = None) -> None:
        if isinstance(index, list) and (stop is not None or step is not None):
            warnings.warn("slice ignores stop and step, since it has a list of indices.", stacklevel=2)
        super().__init__(datapipe)
        self.index, self.stop, self.step = index, stop, step

    def _mapped(self, row: Any) -> Any:
        if not isinstance(row, dict | list | tuple):
            warnings.warn(f"slice leaves a {type(row).__name__} as it is.", stacklevel=2)
            return row
        if not isinstance(row, dict) and not isinstance(self.index, list):
            return row[self.index : self.stop : self.step]
        wanted = self.index if isinstance(self.index, list) else [self.index]
        kept = {key: value for key, value in _columns(row, wanted, "slice").items() if key in wanted}
        return _like(row, kept) if kept or isinstance(self.index, list) else row


@functional("drop")
class Dropper(_RowMapper):
    """Each item without the columns `indices`."""

    def __init__(self, datapipe: Any, indices: Any) -> None:
        super().__init__(datapipe)
        self.dropped = indices if isinstance(indices, list) else [indices]  # a tuple may be a dict's key

    def _mapped(self, row: Any) -> Any:
        columns = _columns(row, self.dropped, "drop")
        return _like(row, {key: value for key, value in columns.items() if key not in self.dropped})


@functional("flatten")
class Flattener(_RowMapper):
    """Opens up the columns `indices`, or all, by one level: sequences in a sequence, or dicts in a dict."""

    def __init__(self, datapipe: Any, indices: Any = None) -> None:
        super().__init__(datapipe)
        self.opened = [] if indices is None else _listed(indices)

    def _mapped(self, row: Any) -> Any:
        nested = dict if isinstance(row, dict) else list | tuple
        pairs: list[tuple[Any, Any]] = []
        for key, value in _columns(row, self.opened, "flatten").items():
            if isinstance(value, nested) and (key in self.opened or not self.opened):
                pairs += _columns(value, [], "flatten").items()
            else:
                pairs.append((key, value))
        if not isinstance(row, dict):
            return _like(row, {position: value for position, (_, value) in enumerate(pairs)})
        if len(flat := dict(pairs)) < len(pairs):
            warnings.warn("flatten finds a key twice in an item, and keeps the last value.", stacklevel=2)
        return flat


@functional("rows2columnar")
class Rows2Columnar(_RowMapper):
    """Each batch of rows as a dict of lists. `column_names` picks from dicts, or names a row's fields."""

    def __init__(self, source_datapipe: Any, column_names: Sequence[str] | None = None) -> None:
        super().__init__(source_datapipe)
        self.column_names = list(column_names or ())

    def _mapped(self, batch: Any) -> Any:
        columns: defaultdict[Any, list[Any]] = defaultdict(list)
        for row in batch:
            if isinstance(row, dict):
                pairs = [(name, row[name]) for name in self.column_names or row]
            elif len(row) > len(self.column_names):
                raise IndexError(f"rows2columnar needs {len(row)} column_names, but has {self.column_names}.")
            else:
                pairs = list(zip(self.column_names, row, strict=False))
            for name, value in pairs:
                columns[name].append(value)
        return columns
