"""Changes that a loader makes to its graph before it reads from it."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from typing import Any

from dataloader2._core.graph import walk
from dataloader2._core.protocols import Shuffling, implementing
from dataloader2._core.torch_imports import IterDataPipe

__all__ = ["Adapter", "Shuffle"]


class Adapter(ABC):
    """A function from a pipe to a pipe."""

    @abstractmethod
    def __call__(self, datapipe: IterDataPipe[Any]) -> IterDataPipe[Any]: ...


class Shuffle(Adapter):
    """Turns every shuffler on or off. None leaves them; True adds one to a graph that has none."""

    def __init__(self, enable: bool | None = True) -> None:
        self.enable = enable

    def __call__(self, datapipe: IterDataPipe[Any]) -> IterDataPipe[Any]:
        if self.enable is None:
            return datapipe
        shufflers = implementing(walk(datapipe), Shuffling)
        if self.enable and not shufflers:
            warnings.warn(
                "`shuffle=True` was set, but the graph has no Shuffler, so one is added at its end. "
                "Put .shuffle() before .sharding_filter() to mix samples between shards.",
                stacklevel=2,
            )
            datapipe = datapipe.shuffle()
        for shuffler in shufflers:
            shuffler.set_shuffle(self.enable)
        return datapipe
