"""The interface between the loader and the place where a graph runs."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol

from dataloader2._runtime.blocks import Block, Task
from dataloader2._runtime.runner import EpochSpec


class BlockQueue(Protocol):
    """Makes the blocks of a block pipeline, which may be taken in any order."""

    blocks_per_worker: int  # to submit ahead

    def submit(self, task: Task) -> None: ...

    def take(self, task: Task) -> Block: ...


class Executor(ABC):
    """Runs one rank's part of a graph, epoch after epoch.

    An executor saves nothing: its output is a function of the `EpochSpec`, which the position supplies.
    """

    @abstractmethod
    def start(self, epoch: EpochSpec) -> Iterator[Any]:
        """Leave the last epoch, and give the items of this one from its position on."""

    def start_blocks(self, epoch: EpochSpec) -> BlockQueue:
        """In place of `start`. An executor whose workers can take tasks as they come overrides this."""
        return _Rounds(self, epoch)

    @property
    @abstractmethod
    def as_planned(self) -> bool:
        """False once a user's hook has changed how outputs relate to inputs."""

    @property
    def stale(self) -> bool:
        """Whether the graph has changed since it was copied to where it runs."""
        return False

    @abstractmethod
    def has_ready(self, held: int, since: float) -> bool:
        """Whether to take another item before the ranks agree, with `held` taken from the time `since` on."""

    def set_paused(self, paused: bool) -> None:  # noqa: B027
        """Stop or resume reading ahead, in the pipes that the loader cannot reach itself."""

    def close(self) -> None:  # noqa: B027
        """Release all processes and memory, and wake any thread that waits. `start` may follow."""


class _Rounds:
    """Starts the executor with all tasks that wait, whenever it has delivered those before them."""

    blocks_per_worker = 12  # workers idle at the end of a round, so rounds must be long

    def __init__(self, executor: Executor, epoch: EpochSpec) -> None:
        self._executor, self._epoch = executor, epoch
        self._waiting: list[Task] = []
        self._round: deque[Task] = deque()
        self._blocks: Iterator[Block] = iter(())
        self._received: dict[Task, Block] = {}

    def submit(self, task: Task) -> None:
        self._waiting.append(task)

    def take(self, task: Task) -> Block:
        # What is ready is received early, so that the next round can start while these blocks are used.
        while task not in self._received or (
            self._round and self._executor.has_ready(0, time.perf_counter())
        ):
            self._start_if_idle()
            self._received[self._round.popleft()] = next(self._blocks)
        self._start_if_idle()
        return self._received.pop(task)

    def _start_if_idle(self) -> None:
        if self._waiting and not self._round:
            self._round, self._waiting = deque(self._waiting), []
            self._blocks = self._executor.start(replace(self._epoch, tasks=tuple(self._round)))
