"""Running a graph that is sharded by its filters on one rank, epoch after epoch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from dataloader2._core.graph import replace_pipe, walk
from dataloader2._core.open_files import refuse_files_in_sources
from dataloader2._core.torch_imports import IterDataPipe
from dataloader2._executors.base import Executor
from dataloader2._executors.in_process import InProcessExecutor
from dataloader2._plan.placement import branches
from dataloader2._plan.settings import Settings
from dataloader2._plan.sharding import before_ranks_split, shard_over_ranks, worker_filters
from dataloader2._runtime.monitor import Reporter
from dataloader2._runtime.runner import EpochSpec
from dataloader2._state.position import EpochState
from dataloader2.datapipes._base import Unhooked
from dataloader2.datapipes.iter import FullSync
from dataloader2.random import SeedGenerator

# Each branch takes this many families of seeds: for its dispatcher and its workers, two each.
_PARTS_PER_BRANCH = 4


class BranchPipeline:
    def __init__(self, sink: Any, settings: Settings, report: Reporter) -> None:
        shard_over_ranks(sink, settings.topology)
        for pipe in walk(sink):
            if isinstance(pipe, FullSync):
                pipe.connect(settings.topology if settings.topology.group is not None else None)
        self._settings, self.sink, self.pipes = settings, sink, walk(sink)
        self.executors: list[Executor] = []  # one for each branch, then that of the main process if any
        self._outputs: list[WorkerOutput] = []
        try:
            self._start_executors(report)
        except BaseException:
            for executor in self.executors:
                executor.close()
            raise

    def open(
        self, state: EpochState, seeds: SeedGenerator, iter_reset_fn: Callable[[Any], Any] | None
    ) -> Iterator[Any]:
        at, settings = state.restarted() if state.replay else state, self._settings
        seeded = state.seeded or settings.has_replicas
        epoch = EpochSpec(
            seeds, settings.seed_per_item, at.earlier, at.steps, iter_reset_fn, seeded, state.seeding
        )
        for number, output in enumerate(self._outputs):
            own = seeds._alike_on_ranks() if output.precedes_ranks_split else seeds
            output.items = output.executor.start(
                replace(epoch, seeds=own._for_part(number * _PARTS_PER_BRANCH))
            )
        last = self.executors[-1]
        if not isinstance(last, InProcessExecutor):
            return self._outputs[0]._open()
        items = last.start(replace(epoch, seeds=seeds._for_part(len(self._outputs) * _PARTS_PER_BRANCH)))
        self.sink = last.sink
        return items

    def at_step(self, state: EpochState, steps: int) -> EpochState:
        return state  # what was delivered follows from the steps

    def release(self) -> None:
        """The executors hold all items."""

    def _start_executors(self, report: Reporter) -> None:
        settings, undivided = self._settings, before_ranks_split(self.sink)
        for branch in branches(self.sink) if settings.workers else ():
            worker_filters(branch.sink, settings.workers)  # refuses here what every worker would
            refuse_files_in_sources(walk(branch.sink))
            self.executors.append(executor := settings.executor(branch, settings, report))
            self._outputs.append(output := WorkerOutput(executor, id(branch.sink) in undivided))
            self.sink = replace_pipe(self.sink, branch.sink, output)
        if not isinstance(self.sink, WorkerOutput):
            after_workers = bool(self._outputs)
            self.executors.append(InProcessExecutor(self.sink, settings, report, after_workers=after_workers))


class WorkerOutput(Unhooked, IterDataPipe[Any]):
    """In the main process's graph, stands for a branch that runs in workers."""

    split_elsewhere = True

    def __init__(self, executor: Executor, precedes_ranks_split: bool) -> None:
        self.executor = executor
        self.precedes_ranks_split = precedes_ranks_split
        self.items: Iterator[Any] | None = None

    def pause(self) -> None:
        self.executor.set_paused(True)

    def resume(self) -> None:
        self.executor.set_paused(False)

    def _open(self) -> Iterator[Any]:
        items, self.items = self.items, None
        if items is None:
            raise RuntimeError(
                "The workers' items can be read once an epoch, but a pipe in the main process began a second "
                "pass. Put `cycle` before the pipe that is not replicable."
            )
        return items
