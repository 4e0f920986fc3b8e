"""Running a block pipeline on one rank, epoch after epoch."""

from __future__ import annotations

import logging
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dataloader2._core import rng
from dataloader2._core.collectives.ranks import Ranks
from dataloader2._core.graph import walk
from dataloader2._executors.base import Executor
from dataloader2._executors.blocks.fetcher import Fetcher, Supply
from dataloader2._executors.blocks.ledger import Ledger
from dataloader2._executors.blocks.lockstep import Lockstep
from dataloader2._executors.blocks.stream import Record, Stream
from dataloader2._executors.in_process import InProcessExecutor
from dataloader2._plan.block_resume import fitted
from dataloader2._plan.blocks import BlockPlan, Inlet, chained
from dataloader2._plan.placement import Branch
from dataloader2._plan.settings import Settings
from dataloader2._runtime.blocks import BlockMaker
from dataloader2._runtime.fused import Fuser
from dataloader2._runtime.monitor import Reporter
from dataloader2._runtime.runner import EpochSpec
from dataloader2._state.position import EpochState
from dataloader2.datapipes.iter import FullSync
from dataloader2.random import SeedGenerator

_log = logging.getLogger("dataloader2")


class _Steps(Inlet):
    """In the main process's graph, stands for all that makes a step."""

    def __init__(self, executor: Executor) -> None:
        super().__init__()
        self._executor = executor

    def pause(self) -> None:
        self._executor.set_paused(True)

    def resume(self) -> None:
        self._executor.set_paused(False)


class BlockPipeline:
    def __init__(self, plan: BlockPlan, settings: Settings, report: Reporter) -> None:
        self.world_size = settings.topology.world_size
        if self.world_size > 1 and settings.uneven == "keep":
            raise ValueError(
                'The ranks of a block pipeline share their positions at every step, which uneven="keep" '
                'forbids. Use "drop", or "pad" to deliver every sample.'
            )
        # The global generators cannot be borrowed on a thread that runs while the caller does.
        self._plan = plan = plan if settings.workers and not plan.may_be_random else plan.without_prefetch()
        self._settings = settings
        maker = BlockMaker(plan)
        self._executor: Executor = (
            settings.executor(Branch(maker, None), settings, report)
            if settings.workers
            else InProcessExecutor(maker, replace(settings, local_prefetch=0), report, after_workers=False)
        )
        self.executors = [self._executor]
        self._mixed, self._steps, self._fuser = Inlet(), _Steps(self._executor), Fuser()
        self._stepper = chained(self._mixed, plan.steps)
        self.sink = chained(self._steps, plan.prefetchers)
        self.pipes = walk(maker, self._stepper, self.sink)
        self.ledger: Ledger | None = None
        self._stream: Stream | None = None
        self._records = deque[Record]()

    def open(self, state: EpochState, seeds: SeedGenerator, iter_reset_fn: object) -> Iterator[Any]:
        """This rank's steps. With several ranks, they must go through `in_step`.

        Only custom services give a reset function, and they cannot run blocks.
        """
        rank, workers = self._settings.topology.rank, self._settings.workers
        start = fitted(self._plan, state.blocks, self.world_size)
        sources = start[: len(self._plan.active)]
        seed = SeedGenerator(0)._restart(*seeds._root).generate_shared_seed()
        supplies = []
        for source in sources:
            cursor = source.cursors[rank]
            reach = cursor.tokens if source.rule.by == "tokens" else cursor.samples
            supplies.append(Supply(source.rule, rng.mix(seed, source.key), source.queue(rank), reach))
        fetcher = Fetcher(self._executor.start_blocks(EpochSpec(seeds, seeded=True)), workers, supplies)
        self._stream = stream = Stream(sources, rank, fetcher, self._plan.packer)
        self._records, self.ledger = deque[Record](), Ledger(start, state)
        self._mixed.items = iter(stream)
        seeded = self._plan.may_be_random
        steps = _recorded(self._fuser.open(self._stepper), stream, self._records, rng.mix(seed, rank), seeded)
        self._steps.items = rng.PrivateRNG(exclusive=True).around(steps) if seeded else steps
        items: Iterator[Any] = iter(self.sink)
        return items if self.world_size > 1 else self._alone(items, stream, self.ledger)

    def in_step(self, items: Iterator[Any], ranks: Ranks, sync: FullSync) -> Iterator[Any]:
        assert self.ledger is not None
        assert self._stream is not None
        yield from Lockstep(items, self._records, self.ledger, ranks, sync).steps(self._stream.record)
        self._report_remainder(self.ledger)

    def at_step(self, state: EpochState, steps: int) -> EpochState:
        return state if self.ledger is None else replace(state, blocks=self.ledger.state_at(steps))

    def release(self) -> None:
        """Let go of the blocks in hand, which may lie in the workers' memory. The ledger stays."""
        self._stream, self._mixed.items, self._steps.items = None, iter(()), iter(())

    def _alone(self, items: Iterator[Any], stream: Stream, ledger: Ledger) -> Iterator[Any]:
        for item in items:
            ledger.add_step(np.array([self._records.popleft()], np.int64))
            yield item
        ledger.finish(np.array([stream.record()], np.int64))
        self._report_remainder(ledger)

    def _report_remainder(self, ledger: Ledger) -> None:
        sources = ledger.progress().values() if self._settings.topology.rank == 0 else ()
        samples, tokens = sum(s.dropped_samples for s in sources), sum(s.dropped_tokens for s in sources)
        if samples or tokens:
            _log.warning(
                "The epoch dropped %s, too few for another step. loader.progress() has the details.",
                f"{tokens} tokens" if tokens else f"{samples} samples",
            )


def _recorded(steps: Iterator[Any], stream: Stream, records: deque[Record], seed: int, seeded: bool) -> Any:
    """Note the cursors after each step. They also seed the next, so that a resume repeats random numbers."""
    record = stream.record()
    while True:
        if seeded:
            rng.seed_globals(rng.mix(seed, zlib.crc32(repr(record).encode())))
        try:
            step = next(steps)
        except StopIteration:
            return
        records.append(record := stream.record())
        yield step
