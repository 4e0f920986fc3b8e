"""What the built-in services share: each adds its settings to the graph's one feed."""

from __future__ import annotations

import copy
import os
from abc import abstractmethod
from typing import Any, Self

from dataloader2._torch import DataPipe
from dataloader2.random import SeedGenerator
from dataloader2.reading_service.feed import Feed, with_feed
from dataloader2.reading_service.interface import GraphFn, ReadingServiceInterface
from dataloader2.running.inspection import before_fullsync
from dataloader2.running.settings import Settings


class BuiltInService(ReadingServiceInterface):
    _feed: Feed | None = None
    _tail: Any = None
    _owner = 0

    @abstractmethod
    def _configure(self, settings: Settings) -> None: ...

    def initialize(self, datapipe: DataPipe) -> DataPipe:
        tail, feed = with_feed(datapipe)
        self._configure(feed.settings)
        self._feed, self._tail, self._owner = feed, tail, os.getpid()
        return self._tail  # type: ignore[no-any-return]

    def initialize_iteration(
        self, seed_generator: SeedGenerator, iter_reset_fn: GraphFn | None = None
    ) -> GraphFn | None:
        assert self._feed is not None, "initialize comes before initialize_iteration"
        self._feed.prepare(seed_generator, iter_reset_fn)
        return None

    def finalize(self) -> None:
        feed, tail, self._feed, self._tail = self._feed, self._tail, None, None
        if feed is not None and self._owner == os.getpid():
            if before_fullsync(tail) is not tail:
                tail.disconnect()  # first, so that other ranks need not wait for our workers to stop
            feed.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy that shares the user's callbacks, and nothing that is running."""
        twin = copy.copy(self)
        twin._feed = twin._tail = None
        return twin


class PausableService(BuiltInService):
    """The loader pauses the pipes and counts the limit, which leaves these hooks nothing to do."""

    def _pause(self, pause_fn: GraphFn | None = None) -> GraphFn | None:
        return pause_fn

    def _resume(self, resume_fn: GraphFn | None = None) -> GraphFn | None:
        return resume_fn

    def _limit(self, num_batches: int | None, limit_fn: Any = None) -> Any:
        return limit_fn


def checked_count(name: str, count: int | None) -> None:
    if count is not None and (not isinstance(count, int) or count < 0):
        raise ValueError(f"{name} must be a whole number that is not negative, but got {count!r}.")
