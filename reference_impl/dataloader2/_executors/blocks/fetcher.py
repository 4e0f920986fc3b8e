"""Asking an executor for blocks before they are needed.

Which source runs low next depends on the data, so the order of the tasks is a forecast. A wrong one costs
time, and never changes the stream. No block is asked for twice.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from dataloader2._executors.base import BlockQueue
from dataloader2._runtime.blocks import Block, Task
from dataloader2._state.blocks import Rule


@dataclass
class Supply:
    """One source's blocks on their way to this rank."""

    rule: Rule
    seed: int
    queue: Iterator[int]
    reach: int  # the tokens or samples that the source will have delivered at the end of its open block
    asked: deque[Task] = field(default_factory=deque)
    all_asked: bool = False
    received: int = 0
    received_amount: int = 0

    def due(self, usual_amount: float) -> float:
        """How far the mixture will have come when the source needs a block that was not yet asked for."""
        mean = (self.received_amount + 1) / self.received if self.received else usual_amount
        return (self.reach + mean * len(self.asked)) / self.rule.weight


class Fetcher:
    def __init__(self, blocks: BlockQueue, workers: int, supplies: Sequence[Supply]) -> None:
        self._blocks, self._supplies = blocks, supplies
        self._most_asked = blocks.blocks_per_worker * workers + len(supplies) if workers else 0
        self._asked = 0
        self._last_amount = 1
        if workers:  # the first batch waits for little more than it needs
            for number in range(max(len(supplies), workers)):
                self._ask(number % len(supplies))

    def next_block(self, number: int, delivered: int) -> tuple[int, Block] | None:
        """The source's next block with its number, or None at its end."""
        supply = self._supplies[number]
        if not supply.asked:
            self._ask(number)
        if not supply.asked:
            return None
        task = supply.asked.popleft()
        block = self._blocks.take(task)
        amount = block.ends[-1] if supply.rule.by == "tokens" and block.ends else len(block.ends)
        self._asked, self._last_amount = self._asked - 1, amount or self._last_amount
        supply.received += 1
        supply.received_amount += amount
        supply.reach = delivered + amount
        self._ask_ahead()
        return task.block, block

    def _ask_ahead(self) -> None:
        while self._asked < self._most_asked:
            supplies = enumerate(self._supplies)
            due = [(each.due(self._last_amount), number) for number, each in supplies if not each.all_asked]
            if not due:
                return
            self._ask(min(due)[1])

    def _ask(self, number: int) -> None:
        supply = self._supplies[number]
        if (block := next(supply.queue, None)) is None:
            supply.all_asked = True
            return
        supply.asked.append(task := Task(number, block, supply.seed))
        self._asked += 1
        self._blocks.submit(task)
