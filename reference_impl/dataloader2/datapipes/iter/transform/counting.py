"""Pipes that count, cut or repeat items."""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any

from dataloader2.datapipes._base import Pipe, SameLengthPipe, functional, length_of


@functional("header")
class Header(Pipe):
    """The first `limit` items; all of them if it is None."""

    state_options = ("limit",)

    def __init__(self, source_datapipe: Any, limit: int | None = 10) -> None:
        super().__init__(source_datapipe)
        self.limit = limit

    def __iter__(self) -> Iterator[Any]:
        yield from itertools.islice(self.source_datapipe, None if self.limit is None else max(self.limit, 0))

    def __len__(self) -> int:
        try:
            available = length_of(self.source_datapipe)
        except TypeError:
            if self.limit is None:
                raise
            warnings.warn("The source has no length, so header reports its limit.", stacklevel=2)
            return self.limit
        return available if self.limit is None else min(available, self.limit)


@functional("cycle")
class Cycler(Pipe):
    """Goes through the source `count` times; without end if it is None."""

    state_options = ("count",)

    def __init__(self, source_datapipe: Any, count: int | None = None) -> None:
        if count is not None and count < 0:
            raise ValueError(f"cycle needs a count that is None or not negative, but got {count}.")
        super().__init__(source_datapipe)
        self.count = count

    def __iter__(self) -> Iterator[Any]:
        for _ in itertools.count() if self.count is None else range(self.count):
            empty = True
            for item in self.source_datapipe:
                empty = False
                yield item
            if empty and self.count is None:
                return  # an empty shard would otherwise spin for ever

    def __len__(self) -> int:
        if self.count is None:
            raise TypeError("An endless cycle has no length.")
        return self.count * length_of(self.source_datapipe)


@functional("repeat")
class Repeater(Pipe):
    """Each item `times` times in a row."""

    restartable = True
    state_options = ("times",)

    def __init__(self, source_datapipe: Any, times: int) -> None:
        if times < 2:
            raise ValueError(f"repeat needs times of at least 2, but got {times}.")
        super().__init__(source_datapipe)
        self.times = times

    def __iter__(self) -> Iterator[Any]:
        for item in self.source_datapipe:
            yield from itertools.repeat(item, self.times)

    def __len__(self) -> int:
        return self.times * length_of(self.source_datapipe)


@functional("set_length")
class LengthSetter(Pipe):
    """States a length, and leaves the items as they are."""

    inputs_per_output = 1

    def __init__(self, source_datapipe: Any, length: int) -> None:
        if length < 0:
            raise ValueError(f"set_length needs a length that is not negative, but got {length}.")
        super().__init__(source_datapipe)
        self.length = length

    def __iter__(self) -> Iterator[Any]:
        yield from self.source_datapipe

    def __len__(self) -> int:
        return self.length


@functional("enumerate")
class Enumerator(SameLengthPipe):
    """Pairs of (index, item)."""

    def __init__(self, source_datapipe: Any, starting_index: int = 0) -> None:
        super().__init__(source_datapipe)
        self.starting_index = starting_index

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        yield from enumerate(self.source_datapipe, self.starting_index)
