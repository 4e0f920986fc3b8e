"""The pipe that the built-in reading services put at a graph's end, and that hands the graph to executors."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from torch.utils.data import default_collate

from dataloader2._core.collectives.ranks import Ranks
from dataloader2._core.graph import replace_pipe, walk
from dataloader2._core.open_files import refuse_files_in_sources
from dataloader2._core.protocols import end_passes
from dataloader2._core.torch_imports import Collator, IterDataPipe, MapDataPipe
from dataloader2._executors.agreement import Agreement
from dataloader2._executors.base import Executor
from dataloader2._executors.blocks.pipeline import BlockPipeline
from dataloader2._executors.in_process import InProcessExecutor
from dataloader2._plan.blocks import plan_blocks
from dataloader2._plan.diagnostics import warnings_for
from dataloader2._plan.placement import branches
from dataloader2._plan.settings import Settings
from dataloader2._plan.sharding import before_ranks_split, shard_over_ranks, worker_filters
from dataloader2._runtime.runner import EpochSpec
from dataloader2._state.position import EpochState
from dataloader2.datapipes._base import Pipe, Unhooked
from dataloader2.datapipes.iter import FullSync, MapToIterConverter, Prefetcher
from dataloader2.random import SeedGenerator

# Each branch takes this many families of seeds: for its dispatcher and its workers, two each.
_PARTS_PER_BRANCH = 4


class ExecutorPipe(Unhooked, Pipe):
    """Services add to `settings`, in any order. The first epoch shards the graph and starts the executors."""

    def __init__(self, source_datapipe: Any) -> None:
        super().__init__(source_datapipe)
        self.settings = Settings()
        self.state = EpochState()  # where the next epoch starts
        self.ranks: Ranks | None = None
        self.agreement = Agreement()
        self.checked: Callable[[Iterator[Any]], Iterator[Any]] | None = None  # against the replicas
        self._seeds = SeedGenerator(0)
        self._iter_reset_fn: Callable[[Any], Any] | None = None
        self._executors: list[Executor] = []  # one for each branch, then that of the main process if any
        self._outputs: _Outputs | None = None
        self.blocks: BlockPipeline | None = None

    def prepare(self, seeds: SeedGenerator, iter_reset_fn: Callable[[Any], Any] | None) -> None:
        """Take the next epoch's seeds."""
        self._seeds = copy.copy(seeds)
        self._iter_reset_fn = iter_reset_fn or self._iter_reset_fn

    @property
    def as_planned(self) -> bool:
        for executor in self._executors:  # noqa: SIM110, since `all` would double the cost of a state
            if not executor.as_planned:
                return False
        return True

    @property
    def stale(self) -> bool:
        return any(executor.stale for executor in self._executors)

    @property
    def pipes(self) -> list[Any]:
        """Those of the graph that runs, or that new workers would copy."""
        return walk(self.source_datapipe) if self._outputs is None else self._outputs.graph

    @property
    def gives_new_objects(self) -> bool:
        """Whether an item stays as it is when the next is made. A source in this process may reuse one."""
        sink = self.source_datapipe
        stacked = type(sink) is Collator and sink.fn is default_collate
        return stacked or isinstance(sink, WorkerOutput | Prefetcher)

    def may_read_ahead(self, held: int, since: float) -> bool:
        return self._executors[-1].has_ready(held, since)

    def stop(self) -> None:
        """End all workers and threads. The next epoch starts new ones."""
        pipes = walk(self.source_datapipe)
        end_passes(pipes, 0)
        for executor in self._executors:
            executor.close()
        end_passes(pipes)
        if self.blocks is not None:
            self.blocks.release()

    def close(self) -> None:
        self.stop()
        for pipe in walk(self.source_datapipe):
            if isinstance(pipe, FullSync):
                pipe.disconnect()

    def _open(self) -> Iterator[Any]:
        outputs = (self._outputs or self._build()).pipes
        end_passes(walk(self.source_datapipe), None)
        state, self.state = self.state, self.state.restarted()  # a second pass of a custom service is whole
        if self.blocks is not None:
            self.agreement.begin((), self.ranks)
            return self.blocks.open(state, self._seeds)
        at = state.restarted() if state.replay else state
        epoch = EpochSpec(
            self._seeds,
            self.settings.seed_per_item,
            at.earlier,
            at.steps,
            self._iter_reset_fn,
            state.seeded or self.settings.has_replicas,
            state.seeding,
        )
        self.agreement.begin(state.digests, self.ranks)
        self._iter_reset_fn = None
        for number, output in enumerate(outputs):
            seeds = epoch.seeds._alike_on_ranks() if output.precedes_ranks_split else epoch.seeds
            output.items = output.executor.start(
                replace(epoch, seeds=seeds._for_part(number * _PARTS_PER_BRANCH))
            )
        last = self._executors[-1]
        if not isinstance(last, InProcessExecutor):
            return outputs[0]._open()
        items = last.start(replace(epoch, seeds=epoch.seeds._for_part(len(outputs) * _PARTS_PER_BRANCH)))
        self.source_datapipe = last.sink
        return items

    def _build(self) -> _Outputs:
        settings, sink = self.settings, self.source_datapipe
        for message in warnings_for(sink, settings):
            warnings.warn(message, stacklevel=2)
        if (plan := plan_blocks(sink)) is not None:
            self.blocks = BlockPipeline(plan, settings, self.agreement.receive)
            self.source_datapipe, self._executors, self._outputs = (
                self.blocks.sink,
                [self.blocks.executor],
                _Outputs(),
            )
            self._outputs.graph = self.blocks.pipes
            return self._outputs
        shard_over_ranks(sink, settings.topology)
        for pipe in walk(sink):
            if isinstance(pipe, FullSync):
                pipe.connect(settings.topology if settings.topology.group is not None else None)
        undivided = before_ranks_split(sink)
        self._outputs = outputs = _Outputs()
        outputs.graph = walk(sink)
        for branch in branches(sink) if settings.workers else ():
            worker_filters(branch.sink, settings.workers)  # refuses here what every worker would
            refuse_files_in_sources(walk(branch.sink))
            precedes_ranks_split = id(branch.sink) in undivided
            self._executors.append(executor := settings.executor(branch, settings, self.agreement.receive))
            outputs.pipes.append(WorkerOutput(executor, precedes_ranks_split))
            sink = replace_pipe(sink, branch.sink, outputs.pipes[-1])
        self.source_datapipe = sink
        if not isinstance(sink, WorkerOutput):
            self._executors.append(
                InProcessExecutor(sink, settings, self.agreement.receive, after_workers=bool(outputs.pipes))
            )
        return outputs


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


class _Outputs:
    """Keeps the workers' outputs where a walk of the graph does not take them for the pipe's inputs."""

    def __init__(self) -> None:
        self.pipes: list[WorkerOutput] = []
        self.graph: list[Any] = []


def find_executor_pipe(sink: Any) -> ExecutorPipe | None:
    return next((pipe for pipe in walk(sink) if isinstance(pipe, ExecutorPipe)), None)


def with_executor_pipe(sink: Any) -> tuple[Any, ExecutorPipe]:
    """The graph with the pipe at its end, or just before a closing `fullsync`, unless it has one."""
    pipe = find_executor_pipe(sink)
    if pipe is not None:
        return sink, pipe
    if isinstance(sink, FullSync):
        sink.source_datapipe = pipe = ExecutorPipe(sink.source_datapipe)
        return sink, pipe
    pipe = ExecutorPipe(MapToIterConverter(sink) if isinstance(sink, MapDataPipe) else sink)
    return pipe, pipe
