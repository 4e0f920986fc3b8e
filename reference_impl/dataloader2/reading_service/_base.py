"""What the built-in services share: each adds its settings to the graph's one executor pipe."""

from __future__ import annotations

import copy
import os
from abc import abstractmethod
from typing import Any, Self

from dataloader2._core.torch_imports import DataPipe
from dataloader2._executors.pipe import ExecutorPipe, with_executor_pipe
from dataloader2._plan.placement import before_fullsync
from dataloader2._plan.settings import Settings
from dataloader2.random import SeedGenerator
from dataloader2.reading_service.interface import GraphFn, ReadingServiceInterface


class BuiltInService(ReadingServiceInterface):
    _pipe: ExecutorPipe | None = None
    _sink: Any = None
    _owner = 0
    _plannable = True  # `_configure` says all that the service does to the graph

    @abstractmethod
    def _configure(self, settings: Settings) -> None: ...

    def initialize(self, datapipe: DataPipe) -> DataPipe:
        sink, pipe = with_executor_pipe(datapipe)
        self._configure(pipe.settings)
        self._pipe, self._sink, self._owner = pipe, sink, os.getpid()
        return self._sink  # type: ignore[no-any-return]

    def initialize_iteration(
        self, seed_generator: SeedGenerator, iter_reset_fn: GraphFn | None = None
    ) -> GraphFn | None:
        assert self._pipe is not None, "initialize comes before initialize_iteration"
        self._pipe.prepare(seed_generator, iter_reset_fn)
        return None

    def finalize(self) -> None:
        pipe, sink, self._pipe, self._sink = self._pipe, self._sink, None, None
        if pipe is not None and self._owner == os.getpid():
            if before_fullsync(sink) is not sink:
                sink.disconnect()  # first, so that other ranks need not wait for our workers to stop
            pipe.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy that shares the user's callbacks, and nothing that is running."""
        twin = copy.copy(self)
        twin._pipe = twin._sink = None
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


def checked_timeout(timeout: float | None) -> None:
    if timeout is not None and not 0 < timeout < 2**31 / 1000 - 60:
        raise ValueError(f"timeout must be None, or positive and under 24 days, but got {timeout}.")
