"""The pipe that the built-in reading services put at a graph's end, and that runs the graph for them."""

from __future__ import annotations

import copy
import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from dataloader2._torch import MapDataPipe
from dataloader2.datapipes._base import Pipe, Unhooked
from dataloader2.datapipes._open_files import refuse_files_in_sources
from dataloader2.datapipes.iter import FullSync, MapToIterConverter, Prefetcher
from dataloader2.graph import walk
from dataloader2.graph.plan import branches
from dataloader2.graph.shard import (
    Shard,
    before_ranks_split,
    shard_over_ranks,
    shard_over_workers,
    worker_filters,
)
from dataloader2.random import SeedGenerator
from dataloader2.running import draws
from dataloader2.running.inspection import uses_threads, warnings_for
from dataloader2.running.runner import Epoch, Runner
from dataloader2.running.settings import Settings
from dataloader2.running.stints import Stint
from dataloader2.workers.merged import Merged
from dataloader2.workers.pool import Pool

# How far a rank reads ahead, so that ranks can agree on many steps at once.
_HELD_FROM_WORKERS = 256
_HELD_LOCALLY = 64
_LOCAL_SECONDS = 0.001
# Each branch takes this many families of seeds: for its dispatcher and its workers, two each.
_PARTS_PER_BRANCH = 4


class Feed(Unhooked, Pipe):
    """Services add their wishes to `settings`, in any order; the first epoch shards and starts the graph."""

    def __init__(self, source_datapipe: Any) -> None:
        super().__init__(source_datapipe)
        self.settings = Settings()
        self.seed_per_item = False
        self.seeded = False
        self.adopted_seed: dict[tuple[int, int], tuple[int, int]] = {}  # own seed and epoch to rank 0's
        self.resume_at: tuple[tuple[Stint, ...], int] = ((), 0)
        self.place = 0  # `Progress.place` of the next epoch
        self._seeds = SeedGenerator(0)
        self._iter_reset_fn: Callable[[Any], Any] | None = None
        self._runner: Runner | None = None
        self._pools: list[Pool] = []
        self._outputs: _Outputs = _Outputs()
        self._sequential = self._reads_ahead = False

    def prepare(self, seeds: SeedGenerator, iter_reset_fn: Callable[[Any], Any] | None) -> None:
        """Take the next epoch's seeds."""
        self._seeds = copy.copy(seeds)
        self._iter_reset_fn = iter_reset_fn or self._iter_reset_fn

    @property
    def as_planned(self) -> bool:
        """False once a user's hook has changed how outputs relate to inputs."""
        for pool in self._pools:
            if not pool.as_planned:
                return False
        return bool(self._pools) or self._runner is None or self._runner.as_planned

    def may_read_ahead(self, held: int, since: float) -> bool:
        """Whether to take another item before the ranks agree, with `held` in hand."""
        if self._outputs.only is not None:
            main, workers = self.settings.main_prefetch, self.settings.worker_prefetch
            limit = main if main is not None else _HELD_FROM_WORKERS if workers is None else 0
            return held < limit and self._outputs.only.has_ready(held)
        return self._reads_ahead and held < _HELD_LOCALLY and time.perf_counter() - since < _LOCAL_SECONDS

    def close(self) -> None:
        pipes = walk.walk(self.source_datapipe)
        walk.call_on_pipes(pipes, "_end_pass", 0)
        for pool in self._pools:
            pool.close()  # which wakes a thread that waits for a worker
        walk.call_on_pipes(pipes, "_end_pass")
        for pool in self._pools:
            pool.forget_trouble()
        walk.call_on_pipes((pipe for pipe in pipes if isinstance(pipe, FullSync)), "disconnect")

    def _open(self) -> Iterator[Any]:
        runner = self._runner = self._runner or self._build()
        walk.call_on_pipes(walk.walk(self.source_datapipe), "_end_pass", None)
        (stints, steps), self.resume_at = self.resume_at, ((), 0)
        epoch = Epoch(self._seeds, self.seed_per_item, stints, steps, self._iter_reset_fn)
        self._iter_reset_fn = None
        if not self._pools:
            return self._open_here(runner, epoch)
        for number, merged in enumerate(self._outputs.all):
            merged.first_step = steps
            seeds = epoch.seeds._alike_on_ranks() if merged.precedes_ranks_split else epoch.seeds
            merged.pool.begin(replace(epoch, seeds=seeds), number * _PARTS_PER_BRANCH)
        if self._outputs.only is not None:
            return iter(self._outputs.only)
        seeds = self._seeds._for_part(len(self._pools) * _PARTS_PER_BRANCH)
        return self._open_here(runner, Epoch(seeds), first_step=steps)

    def _open_here(self, runner: Runner, epoch: Epoch, first_step: int = 0) -> Iterator[Any]:
        if not self._sequential:
            # Generators cannot be swapped under a thread that runs while the caller does. So they are left
            # alone, unless `seed_per_item` asks for them outright.
            items = runner.open(epoch, seed_draws=epoch.seed_per_item)
        elif not (self.seeded or self.seed_per_item):
            items = runner.open(epoch, seed_draws=False)
        else:
            own = draws.OwnGenerators()
            with own:
                items = runner.open(epoch)
            if self._pools:
                items = _reseeded(items, epoch.seeds.spawn(1).generate_seed(), first_step)
            items = own.around(items)
        self.source_datapipe = runner.pipe
        if self.settings.local_prefetch and not self._pools:
            self.source_datapipe = Prefetcher(_Opened(runner.pipe, items), self.settings.local_prefetch)
            items = iter(self.source_datapipe)
        return items

    def _build(self) -> Runner:
        settings, tail = self.settings, self.source_datapipe
        for message in warnings_for(tail, settings):
            warnings.warn(message, stacklevel=2)
        if settings.world_size > 1:
            shard_over_ranks(tail, settings.rank, settings.world_size)
        shard = Shard(settings.rank, settings.world_size)
        syncs = [pipe for pipe in walk.walk(tail) if isinstance(pipe, FullSync)]
        for sync in syncs:
            sync.connect()
        undivided = before_ranks_split(tail)
        for branch in branches(tail) if settings.workers else ():
            worker_filters(branch.tail, settings.workers)  # refuses here what every worker would
            refuse_files_in_sources(walk.walk(branch.tail))
            merged = Merged(Pool(branch, settings), precedes_ranks_split=id(branch.tail) in undivided)
            self._pools.append(merged.pool)
            self._outputs.all.append(merged)
            tail = walk.replace(tail, branch.tail, merged)
        self.source_datapipe = tail
        self._outputs.only = tail if isinstance(tail, Merged) else None
        self._sequential = not uses_threads(tail) and not settings.local_prefetch
        # Reading ahead through another agreement would leave ranks waiting in different ones.
        self._reads_ahead = not self._pools and not syncs
        if self._pools:
            return Runner(tail, shard)
        shard_over_workers(tail, shard)
        return Runner(tail, shard, settings.init_fn, settings.reset_fn)


class _Outputs:
    """The workers' outputs, kept where a walk of the graph does not take them for the feed's inputs."""

    def __init__(self) -> None:
        self.all: list[Merged] = []
        self.only: Merged | None = None  # set if nothing runs after it in the main process


class _Opened(Unhooked, Pipe):
    def __init__(self, source_datapipe: Any, items: Iterator[Any]) -> None:
        super().__init__(source_datapipe)
        self._items = items

    def _open(self) -> Iterator[Any]:
        return self._items


def _reseeded(items: Iterator[Any], seed: int, first_step: int) -> Iterator[Any]:
    """Make the main process's draws depend on the step alone, so that a resume can skip earlier ones."""
    for step in itertools.count(first_step):
        draws.seed_globals(draws.mix(seed, step))
        try:
            item = next(items)
        except StopIteration:
            return
        yield item


def find_feed(tail: Any) -> Feed | None:
    return next((pipe for pipe in walk.walk(tail) if isinstance(pipe, Feed)), None)


def with_feed(tail: Any) -> tuple[Any, Feed]:
    """The graph with a feed at its end, or just before a closing `fullsync`, unless it has one."""
    feed = find_feed(tail)
    if feed is not None:
        return tail, feed
    if isinstance(tail, FullSync):
        tail.source_datapipe = feed = Feed(tail.source_datapipe)
        return tail, feed
    feed = Feed(MapToIterConverter(tail) if isinstance(tail, MapDataPipe) else tail)
    return feed, feed
