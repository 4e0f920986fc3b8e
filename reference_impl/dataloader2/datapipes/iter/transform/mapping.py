"""Maps that give several items for one, or see several at once."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from dataloader2._core.torch_imports import validate_input_col
from dataloader2.datapipes._base import Pipe, SameLengthPipe, check_positive, functional


def _same(item: Any) -> Any:
    return item


def _together(*columns: Any) -> Any:
    return columns


@functional("flatmap")
class FlatMapper(Pipe):
    """All that `fn` gives for each item, or for its columns `input_col`. Without `fn`, their members."""

    restartable = True

    def __init__(self, datapipe: Any, fn: Callable[..., Any] | None = None, input_col: Any = None) -> None:
        super().__init__(datapipe)
        several = isinstance(input_col, list | tuple) and len(input_col) > 1
        self.fn: Callable[..., Any] = (_together if several else _same) if fn is None else fn
        self.input_col = input_col
        validate_input_col(self.fn, input_col)

    def __iter__(self) -> Iterator[Any]:
        fn, columns = self.fn, self.input_col
        for item in self.source_datapipe:
            if isinstance(columns, list | tuple):
                yield from fn(*[item[column] for column in columns])
            else:
                yield from fn(item if columns is None else item[columns])


@functional("map_batches")
class BatchMapper(Pipe):
    """All that `fn` gives for each list of `batch_size` items, or of their columns `input_col`."""

    restartable = True
    state_options = ("batch_size",)

    def __init__(self, datapipe: Any, fn: Callable[..., Any], batch_size: int, input_col: Any = None) -> None:
        if not callable(fn):
            raise TypeError(f"map_batches needs a function, but got {type(fn).__name__}.")
        check_positive("map_batches", batch_size=batch_size)
        super().__init__(datapipe)
        self.fn = fn
        self.batch_size = batch_size
        self.input_col = input_col

    def __iter__(self) -> Iterator[Any]:
        items, columns = iter(self.source_datapipe), self.input_col
        while batch := list(itertools.islice(items, self.batch_size)):
            if isinstance(columns, list | tuple):
                batch = [[item[column] for column in columns] for item in batch]
            elif columns is not None:
                batch = [item[columns] for item in batch]
            yield from self.fn(batch)


@functional("add_index")
class IndexAdder(SameLengthPipe):
    """Writes each dict's position in this stream into it, under `index_name`."""

    def __init__(self, source_datapipe: Any, index_name: str = "index") -> None:
        super().__init__(source_datapipe)
        self.index_name = index_name

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        for index, item in enumerate(self.source_datapipe):
            if not isinstance(item, dict):
                raise NotImplementedError(
                    f"add_index needs dicts, but got {type(item).__name__}. Use enumerate."
                )
            item[self.index_name] = index
            yield item
