"""From map-style to iterable."""

from collections.abc import Iterator, Sequence
from typing import Any

from dataloader2._core.torch_imports import IterDataPipe, MapDataPipe
from dataloader2.datapipes._base import functional, length_of


@functional("to_iter_datapipe", on=MapDataPipe)
class MapToIterConverter(IterDataPipe[Any]):
    """Looks up `indices` in a map-style pipe; by default all of them, in order."""

    _is_child_datapipe = False

    def __init__(self, datapipe: MapDataPipe[Any], indices: Sequence[Any] | None = None) -> None:
        if not isinstance(datapipe, MapDataPipe):
            raise TypeError(f"to_iter_datapipe needs a MapDataPipe, but got {type(datapipe).__name__}.")
        self.datapipe = datapipe
        self.indices = range(length_of(datapipe)) if indices is None or len(indices) == 0 else indices

    def __iter__(self) -> Iterator[Any]:
        for index in self.indices:
            yield self.datapipe[index]

    def __len__(self) -> int:
        return len(self.indices)
