"""One process's part of a graph, epoch after epoch."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from torch.utils.data import default_collate

from dataloader2._core import rng
from dataloader2._core.graph import ids, inputs, name_of, walk
from dataloader2._core.hooks import InitFn, ResetFn, WorkerInfo, apply_callback
from dataloader2._core.protocols import end_passes
from dataloader2._core.topology import Topology
from dataloader2._core.torch_imports import Collator, Filter, ShardingFilter
from dataloader2._plan.scopes import Scope, scopes
from dataloader2._plan.seeding import set_graph_random_seed
from dataloader2._plan.seeking import SeekPlan, plan_seek
from dataloader2._plan.sharding import before_ranks_split
from dataloader2._runtime.blocks import BlockMaker, Task
from dataloader2._runtime.fused import Fused, Fuser, SourceUsedRNG, Split
from dataloader2._runtime.monitor import Monitor, Reporter, is_lister
from dataloader2._runtime.stages import applied
from dataloader2._state.position import SEEDING
from dataloader2._state.segments import Segment, outputs_of_worker
from dataloader2.random import SeedGenerator


@dataclass(frozen=True)
class EpochSpec:
    """Everything that decides an epoch's stream on one rank."""

    seeds: SeedGenerator
    seed_per_item: bool = False
    segments: tuple[Segment, ...] = ()
    steps: int = 0  # delivered before a resume, in this segment
    iter_reset_fn: Callable[[Any], Any] | None = None
    seeded: bool = False  # whether the user gave the seed
    seeding: int = SEEDING
    tasks: tuple[Task, ...] = ()  # for a block pipeline, the blocks to make; workers take them in turn
    awaits_tasks: bool = False  # whether each worker is sent its tasks later instead


class Runner:
    """Seeds a graph that is sharded already, calls the user's hooks on it, and opens it at a position."""

    def __init__(
        self,
        pipe: Any,
        topology: Topology,
        init_fn: InitFn | None = None,
        reset_fn: ResetFn | None = None,
        *,
        report: Reporter = lambda report: None,
        shared_rng: bool = False,
        collate_last: Callable[[Any], Any] = default_collate,
    ) -> None:
        self._topology = topology
        self._info = WorkerInfo(topology.workers, topology.worker)
        self._reset_fn = reset_fn
        self._shared_rng = shared_rng
        self._collate_last = collate_last
        self._planned = self._seek_plan(pipe)
        self.monitor = Monitor(report)
        self._fuser = Fuser(self.monitor)
        self._has_hooks = init_fn is not None or reset_fn is not None
        self._base = self.pipe = apply_callback(init_fn, pipe, self._info)
        self._fuser.wrap_inner_chains(self._base)
        self._reset_for: Any = None  # the seed and epoch for which blocks were last made
        self.as_planned = True  # False if a hook has changed how outputs relate to inputs

    def open(self, epoch: EpochSpec, *, seed_rng: bool = True, swap_rng: bool = True) -> Iterator[Any]:
        """This shard's items.

        With `seed_rng` the global generators are the runner's to reseed, and with `swap_rng` to borrow.
        """
        self._fuser.may_swap_rng = swap_rng
        done = outputs_of_worker(epoch.steps, self._topology.worker, self._topology.workers)
        if epoch.tasks:
            own = epoch.tasks[self._topology.worker :: self._topology.workers]
            return self.make_blocks(epoch, own[done:], seed_rng)
        items = self._open_at(epoch, done, seed_rng, may_skip=True)
        return self._skipping(items, epoch, done, seed_rng) if done else items

    def make_blocks(self, epoch: EpochSpec, tasks: Iterable[Task], seed_rng: bool = True) -> Iterator[Any]:
        worker = self._topology.worker
        if self._reset_for != epoch.seeds._root:
            self._reset_for = epoch.seeds._root
            self.pipe = apply_callback(self._reset_fn, self._base, self._info, epoch.seeds.spawn(worker))
        if not isinstance(self.pipe, BlockMaker):
            raise RuntimeError("In a block pipeline, an init or reset function must return the pipe it got.")
        return self.pipe.make(tasks, seed_rng)

    def _skipping(self, items: Iterator[Any], epoch: EpochSpec, done: int, seed_rng: bool) -> Iterator[Any]:
        try:
            first = list(itertools.islice(items, 1))
        except SourceUsedRNG:
            # Its random numbers followed those of the work that was skipped, so only a replay repeats them.
            first, items = [], self._open_at(epoch, done, seed_rng, may_skip=False)
        while first:
            yield first.pop()
        yield from items

    def _open_at(self, epoch: EpochSpec, done: int, seed_rng: bool, *, may_skip: bool) -> Iterator[Any]:
        end_passes(walk(self.pipe), None)
        seeds = epoch.seeds.spawn(self._topology.worker)
        # Drawn from a copy, so that they do not depend on how many pipes take a seed.
        spare = copy.copy(seeds)._for_part(seeds._part + 1)
        shared_seed, local_seed = spare.generate_shared_seed(), spare.generate_seed()
        local_seed = rng.mix(local_seed, len(epoch.segments))
        if seed_rng:
            rng.seed_globals(shared_seed if self._shared_rng else local_seed)
        pipe = set_graph_random_seed(self._base, seeds)
        before_hooks = rng.snapshot() if seed_rng and (epoch.iter_reset_fn or self._reset_fn) else None
        pipe = apply_callback(epoch.iter_reset_fn, pipe)
        self.pipe = pipe = apply_callback(self._reset_fn, pipe, self._info, seeds)
        hook_seeded = before_hooks is not None and rng.snapshot() != before_hooks
        if pipe is not self._base:
            self._fuser.wrap_inner_chains(pipe)

        # A hook that seeds the generators, and a dispatcher, make them alike in all shards already.
        shares = epoch.seeding > 1 and not hook_seeded and not self._shared_rng
        self._fuser.begin(scopes(pipe, self._topology, seeds._part), shared_seed if shares else None)
        self._report_listings(pipe, seeds._part)
        splits = self._fuser.splits
        per_item = epoch.seed_per_item and seed_rng
        if per_item:
            for number, each in enumerate(p for p in walk(pipe) if type(p) is ShardingFilter):
                splits[id(each)] = Split(per_item=True, seed=rng.mix(shared_seed, number))
        plan = self._seek_plan(pipe)
        self.as_planned = _ratio(plan) == _ratio(self._planned) and (
            plan is None or _position(plan.split) == (self._topology.shards, self._topology.shard)
        )
        if plan is None or not self.as_planned:
            if epoch.segments or done:
                raise RuntimeError(
                    "Cannot resume: the graph is sharded or batched otherwise than when the state was "
                    "saved. Use the same worker_init_fn and worker_reset_fn as then."
                )
            return self._open_sink(pipe)

        split = splits.setdefault(id(plan.split), Split(seed=local_seed))
        split.segments, split.items_per_step = epoch.segments, plan.items_per_step
        redo = 0
        if hook_seeded and not per_item:
            # The hook may have made all shards shuffle alike, which reseeding would undo.
            redo = done
        elif seed_rng and not per_item and not self._shared_rng:
            split.block = plan.steps_per_block * plan.items_per_step
            redo = done % plan.steps_per_block if may_skip else done
        split.skip = (done - redo) * plan.items_per_step
        items = self._open_sink(pipe)
        return itertools.islice(items, redo, None) if redo else items

    def _report_listings(self, sink: Any, part: int) -> None:
        listers, undivided = [pipe for pipe in walk(sink) if is_lister(pipe)], None
        for number, lister in enumerate(listers):
            undivided = undivided or before_ranks_split(sink)
            ranks, workers = id(lister) in undivided, not self._has_hooks
            scope = Scope.of(f"{part} lister {number}", lister, self._topology, ranks, workers)
            self.monitor.listing(lister, _filters_after(lister, sink), scope._replace(source=name_of(lister)))

    def _open_sink(self, pipe: Any) -> Iterator[Any]:
        if type(pipe) is Collator and pipe.fn is default_collate:
            return applied(self._collate_last, self._fuser.open(pipe.datapipe))
        return self._fuser.open(pipe)

    @staticmethod
    def _seek_plan(pipe: Any) -> SeekPlan | None:
        plan = plan_seek(pipe)
        return plan if isinstance(plan, SeekPlan) else None


def _filters_after(pipe: Any, sink: Any) -> list[Any]:
    """The functions of the `filter` pipes through which all its items go first."""
    readers = [each for each in walk(sink) if id(pipe) in ids(inputs(each))]
    if len(readers) == 1 and type(readers[0]) is Fused:
        return _filters_after(readers[0], sink)
    if len(readers) == 1 and type(readers[0]) is Filter and readers[0].input_col is None:
        return [readers[0].filter_fn, *_filters_after(readers[0], sink)]
    return []


def _ratio(plan: SeekPlan | None) -> int | None:
    return None if plan is None else plan.items_per_step


def _position(split: Any) -> tuple[int, int]:
    return split.num_of_instances, split.instance_id
