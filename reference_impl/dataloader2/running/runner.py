"""One process's part of a graph, epoch after epoch."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch.utils.data import default_collate

from dataloader2._torch import Collator, ShardingFilter
from dataloader2.graph.settings import set_graph_random_seed
from dataloader2.graph.shard import Shard
from dataloader2.graph.walk import call_on_pipes, walk
from dataloader2.random import SeedGenerator
from dataloader2.running import draws
from dataloader2.running.chain import Chain, find_chain
from dataloader2.running.fused import Fuser, SourceDrew, Split
from dataloader2.running.stages import applied
from dataloader2.running.stints import Stint, outputs_of_worker
from dataloader2.utils import InitFn, ResetFn, WorkerInfo, apply_callback


@dataclass(frozen=True)
class Epoch:
    """Everything that decides an epoch's stream on one rank."""

    seeds: SeedGenerator
    seed_per_item: bool = False
    stints: tuple[Stint, ...] = ()
    steps: int = 0  # delivered before a resume, on this layout
    iter_reset_fn: Callable[[Any], Any] | None = None


class Runner:
    """Seeds a graph that is sharded already, calls the user's hooks on it, and opens it at a position."""

    def __init__(
        self,
        pipe: Any,
        shard: Shard,
        init_fn: InitFn | None = None,
        reset_fn: ResetFn | None = None,
        *,
        shared_draws: bool = False,
        collate_last: Callable[[Any], Any] = default_collate,
    ) -> None:
        self._shard = shard
        self._info = WorkerInfo(shard.workers, shard.worker)
        self._reset_fn = reset_fn
        self._shared_draws = shared_draws
        self._collate_last = collate_last
        self._planned = self._countable(pipe)
        self._fuser = Fuser()
        self._base = self.pipe = apply_callback(init_fn, pipe, self._info)
        self._fuser.wrap_inner_chains(self._base)
        self.as_planned = True  # False if a hook has changed how outputs relate to inputs

    def open(self, epoch: Epoch, *, seed_draws: bool = True) -> Iterator[Any]:
        """This shard's items. With `seed_draws` the global generators are the runner's to reseed."""
        done = outputs_of_worker(epoch.steps, self._shard.worker, self._shard.workers)
        items = self._open_at(epoch, done, seed_draws, may_skip=True)
        return self._skipping(items, epoch, done, seed_draws) if done else items

    def _skipping(self, items: Iterator[Any], epoch: Epoch, done: int, seed_draws: bool) -> Iterator[Any]:
        try:
            first = list(itertools.islice(items, 1))
        except SourceDrew:
            # Those draws followed the draws of the work that was skipped, so only a replay repeats them.
            first, items = [], self._open_at(epoch, done, seed_draws, may_skip=False)
        while first:
            yield first.pop()
        yield from items

    def _open_at(self, epoch: Epoch, done: int, seed_draws: bool, *, may_skip: bool) -> Iterator[Any]:
        call_on_pipes(walk(self.pipe), "_end_pass", None)
        seeds = epoch.seeds.spawn(self._shard.worker)
        # Drawn from a copy, so that they do not depend on how many pipes take a seed.
        spare = copy.copy(seeds)._for_part(seeds._part + 1)
        shared_seed, local_seed = spare.generate_shared_seed(), spare.generate_seed()
        local_seed = draws.mix(local_seed, len(epoch.stints))
        if seed_draws:
            draws.seed_globals(shared_seed if self._shared_draws else local_seed)
        pipe = set_graph_random_seed(self._base, seeds)
        before_hooks = draws.snapshot() if seed_draws and (epoch.iter_reset_fn or self._reset_fn) else None
        pipe = apply_callback(epoch.iter_reset_fn, pipe)
        self.pipe = pipe = apply_callback(self._reset_fn, pipe, self._info, seeds)
        hook_seeded = before_hooks is not None and draws.snapshot() != before_hooks
        if pipe is not self._base:
            self._fuser.wrap_inner_chains(pipe)

        splits = self._fuser.splits = {}
        per_item = epoch.seed_per_item and seed_draws
        if per_item:
            for number, each in enumerate(p for p in walk(pipe) if type(p) is ShardingFilter):
                splits[id(each)] = Split(per_item=True, seed=draws.mix(shared_seed, number))
        chain = self._countable(pipe)
        self.as_planned = _ratio(chain) == _ratio(self._planned) and (
            chain is None or _position(chain.split) == (self._shard.count, self._shard.number)
        )
        if chain is None or not self.as_planned:
            if epoch.stints or done:
                raise RuntimeError(
                    "Cannot resume: the graph is sharded or batched otherwise than when the state was "
                    "saved. Use the same worker_init_fn and worker_reset_fn as then."
                )
            return self._open_tail(pipe)

        split = splits.setdefault(id(chain.split), Split(seed=local_seed))
        split.stints, split.items_per_step = epoch.stints, chain.items_per_step
        redo = 0
        if hook_seeded and not per_item:
            # The hook may have made all shards shuffle alike, which reseeding would undo.
            redo = done
        elif seed_draws and not per_item and not self._shared_draws:
            split.block = chain.steps_per_block * chain.items_per_step
            redo = done % chain.steps_per_block if may_skip else done
        split.skip = (done - redo) * chain.items_per_step
        items = self._open_tail(pipe)
        return itertools.islice(items, redo, None) if redo else items

    def _open_tail(self, pipe: Any) -> Iterator[Any]:
        if type(pipe) is Collator and pipe.fn is default_collate:
            return applied(self._collate_last, self._fuser.open(pipe.datapipe))
        return self._fuser.open(pipe)

    @staticmethod
    def _countable(pipe: Any) -> Chain | None:
        chain = find_chain(pipe)
        return chain if isinstance(chain, Chain) else None


def _ratio(chain: Chain | None) -> int | None:
    return None if chain is None else chain.items_per_step


def _position(split: Any) -> tuple[int, int]:
    return split.num_of_instances, split.instance_id
