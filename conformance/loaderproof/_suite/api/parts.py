"""Pipes and functions for the exercises' graphs, importable so that any start method can carry them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.utils.data import IterDataPipe

from loaderproof._probes.touches import touch


def with_pid(item: Any) -> list[Any]:
    return Append(os.getpid())(item)


@dataclass(frozen=True)
class Append:
    """Makes an item a list that tells, in order, what it has passed."""

    mark: Any

    def __call__(self, item: Any) -> list[Any]:
        return [*item, self.mark] if isinstance(item, list) else [item, self.mark]


@dataclass(frozen=True)
class Marking:
    """A function from a pipe to a pipe, as adapters and `iter_reset_fn` are."""

    mark: Any

    def __call__(self, pipe: Any) -> Any:
        return pipe.map(Append(self.mark))


@dataclass(frozen=True)
class Touching:
    log: Path

    def __call__(self, item: int) -> int:
        touch(self.log, item)
        return item


class Unreplicable(IterDataPipe[Any]):
    def __init__(self, source_datapipe: Any) -> None:
        self.source_datapipe = source_datapipe

    def __iter__(self) -> Iterator[Any]:
        yield from map(with_pid, self.source_datapipe)

    def is_replicable(self) -> bool:
        return False


class Position(IterDataPipe[Any]):
    """Counts the items that have passed, and leaves out the first `skip` in its first pass."""

    def __init__(self, source_datapipe: Any, skip: int) -> None:
        self.source_datapipe, self.skip, self.position = source_datapipe, skip, skip

    def __iter__(self) -> Iterator[Any]:
        skip, self.skip = self.skip, 0
        for position, item in enumerate(self.source_datapipe, 1):
            if position > skip:
                self.position = position
                yield item
