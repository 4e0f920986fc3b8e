"""What a loader asks of a reading service."""

from __future__ import annotations

import contextlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from dataloader2._core.torch_imports import DataPipe
from dataloader2.random import SeedGenerator

GraphFn = Callable[[Any], Any]


class ReadingServiceInterface(ABC):
    """A service must be copyable until it is initialised."""

    @abstractmethod
    def initialize(self, datapipe: DataPipe) -> DataPipe:
        """Called once, at the first `iter`. Returns the graph to read from."""

    def initialize_iteration(
        self, seed_generator: SeedGenerator, iter_reset_fn: GraphFn | None = None
    ) -> GraphFn | None:
        """Called before each epoch. May return a function for the next service, or the loader, to apply."""
        return None

    def finalize_iteration(self) -> None:  # noqa: B027
        """Called at an epoch's end, on `next` of an ended or stale iterator, and at shutdown."""

    def finalize(self) -> None:  # noqa: B027
        """Called at shutdown and again on garbage collection, so it must bear repeating."""

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():  # modules are half gone, and each loader was shut down at exit
            return
        with contextlib.suppress(AttributeError):  # the constructor raised
            self.finalize()


class CheckpointableReadingServiceInterface(ReadingServiceInterface):
    """A service that saves and restores the position itself."""

    @abstractmethod
    def checkpoint(self) -> bytes: ...

    @abstractmethod
    def restore(self, datapipe: DataPipe, serialized_state: bytes) -> DataPipe:
        """Called in place of `initialize` when a state was loaded."""
