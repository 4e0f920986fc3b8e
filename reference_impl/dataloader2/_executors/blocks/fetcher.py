"""Asking an executor for blocks before they are needed.

Which source runs low next depends on the data, so the order of a round of tasks is a forecast. A wrong one
costs time and memory, and never changes the stream. No block is asked for twice.
"""

from __future__ import annotations

import heapq
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from dataloader2._executors.base import Executor
from dataloader2._runtime.blocks import Block, Task
from dataloader2._runtime.runner import EpochSpec
from dataloader2._state.blocks import Rule

# Workers idle for a moment between rounds, so rounds grow to so many blocks for each worker.
_LONGEST_ROUND = 128
_GROWTH = 8
# Rounds shrink again when a source has so many blocks waiting, or two for each worker.
_MOST_WAITING = 8


@dataclass
class Supply:
    """One source's blocks on their way to this rank."""

    rule: Rule
    seed: int
    queue: Iterator[int]
    reach: float  # the tokens or samples that the source will have delivered when `ready` is used up
    asked: deque[int] = field(default_factory=deque)  # taken from the queue, and not yet received
    ready: deque[tuple[int, Block]] = field(default_factory=deque)
    received: int = 0
    received_amount: int = 0

    def upcoming(self, index: int) -> int | None:
        if index == len(self.asked) and (block := next(self.queue, None)) is not None:
            self.asked.append(block)
        return self.asked[index] if index < len(self.asked) else None

    def amount(self, block: Block) -> int:
        return block.ends[-1] if self.rule.by == "tokens" and block.ends else len(block.ends)


class Fetcher:
    def __init__(
        self, executor: Executor, workers: int, epoch: EpochSpec, supplies: Sequence[Supply]
    ) -> None:
        self._executor, self._workers, self._epoch, self._supplies = executor, workers, epoch, supplies
        self._round: deque[Task] = deque()
        self._blocks: Iterator[Block] = iter(())
        self._size = max(len(supplies), workers)  # the first batch waits for little more than it needs

    def begin(self) -> None:
        if self._workers:
            self._start_round(None)

    def next_block(self, number: int, delivered: int) -> tuple[int, Block] | None:
        """The source's next block with its number, or None at its end."""
        supply = self._supplies[number]
        supply.reach = delivered + sum(supply.amount(block) for _, block in supply.ready)
        while not supply.ready:
            if supply.upcoming(0) is None:
                return None
            if not self._round:
                self._start_round(number)
            self._receive()
        # The end of a round is taken early, so that the workers go on while these blocks are used.
        while 0 < len(self._round) <= self._workers and self._executor.has_ready(0, time.perf_counter()):
            self._receive()
        if self._workers and not self._round:
            self._start_round(None)
        return supply.ready.popleft()

    def _receive(self) -> None:
        block, supply = next(self._blocks), self._supplies[self._round.popleft().source]
        supply.ready.append((supply.asked.popleft(), block))
        supply.received += 1
        supply.received_amount += supply.amount(block)
        supply.reach += supply.amount(block)

    def _start_round(self, first: int | None) -> None:
        """Forecast the next tasks, once all of the last round have arrived."""
        if any(len(each.ready) > max(_MOST_WAITING, 2 * self._workers) for each in self._supplies):
            self._size = max(len(self._supplies), self._workers, self._size // (2 * _GROWTH))
        supplies, tasks = self._supplies, list[Task]()
        due = [
            (number != first, each.reach / each.rule.weight, number) for number, each in enumerate(supplies)
        ]
        heapq.heapify(due)
        planned = [0] * len(supplies)
        while due and len(tasks) < (self._size if self._workers else 1):
            _, when, number = heapq.heappop(due)
            supply = supplies[number]
            if (block := supply.upcoming(planned[number])) is not None:
                tasks.append(Task(number, block, supply.seed))
                planned[number] += 1
                # Until a source's first block has come, its second waits for those of all others.
                mean = (supply.received_amount + 1) / supply.received if supply.received else 2.0**40
                heapq.heappush(due, (True, when + mean / supply.rule.weight, number))
        self._round = deque(tasks)
        self._size = max(len(supplies), min(_GROWTH * self._size, _LONGEST_ROUND * self._workers))
        if tasks:
            self._blocks = self._executor.start(replace(self._epoch, tasks=tuple(tasks)))
