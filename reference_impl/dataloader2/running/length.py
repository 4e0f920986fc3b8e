"""The steps of an epoch, counted on a copy of the graph that is sharded as the real one will be."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

from dataloader2._torch import IterableWrapper, IterDataPipe, MapShuffler, ShardingFilter
from dataloader2.datapipes._base import Unhooked, length_of
from dataloader2.datapipes.iter import LengthSetter
from dataloader2.graph import walk
from dataloader2.graph.plan import branches, dispatched_part
from dataloader2.graph.shard import (
    WORKERS,
    Shard,
    shard_over_ranks,
    shard_over_workers,
    unsplit_sources,
)
from dataloader2.graph.walk import name_of
from dataloader2.running.inspection import before_fullsync, warnings_for
from dataloader2.running.settings import Settings


def steps_of_rank(tail: Any, settings: Settings) -> int:
    """The steps of a whole epoch. TypeError where the graph cannot tell them exactly."""
    if settings.init_fn is not None or settings.reset_fn is not None:
        raise TypeError("The loader has no length, since its init or reset function may change the graph.")
    tail = before_fullsync(tail)
    if settings.workers > 1 and any("over workers" in text for text in warnings_for(tail, settings)):
        raise TypeError("The loader has no length, since nothing shards a source over the workers.")
    # Shares shrink as the rank rises, so the first and the last rank bound all others.
    ranks = [0, settings.world_size - 1] if settings.ranks_agree else [settings.rank]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The source has no length")  # where header would guess
        try:
            counts = [_own_steps(tail, replace(settings, rank=rank)) for rank in ranks]
        except (Warning, NotImplementedError) as error:
            raise TypeError(f"The loader has no length: {error}") from None
    return max(counts) if settings.uneven == "pad" else min(counts)


class _Sized(Unhooked, IterDataPipe[Any]):
    """Stands for a part of the graph that is only measured."""

    stands_for_split = True

    def __init__(self, length: int) -> None:
        self.length = length

    def __len__(self) -> int:
        return self.length


def _own_steps(tail: Any, settings: Settings) -> int:
    tail = walk.copy_graph(tail)
    for pipe in walk.walk(tail):
        if type(pipe) is MapShuffler:  # its own length ignores its indices
            tail = walk.replace(tail, pipe, IterableWrapper(range(len(pipe.indices))))
    if settings.world_size > 1:
        _refuse_foreign_filters(tail)
        shard_over_ranks(tail, settings.rank, settings.world_size)
    for branch in branches(tail) if settings.workers else ():
        shards = (
            Shard(settings.rank, settings.world_size, n, settings.workers) for n in range(settings.workers)
        )
        total = sum(_worker_steps(branch.tail, shard) for shard in shards)
        tail = walk.replace(tail, branch.tail, _Sized(total))
    return length_of(tail)


def _worker_steps(tail: Any, shard: Shard) -> int:
    tail = walk.copy_graph(tail)
    dispatched = dispatched_part(tail)
    if dispatched is not None:
        share = len(range(shard.worker, length_of(dispatched), shard.workers))
        tail = walk.replace(tail, dispatched, _Sized(share))
    if shard.workers > 1:
        _refuse_foreign_filters(tail)
        for pipe in walk.walk(tail):
            if isinstance(pipe, LengthSetter) and not unsplit_sources(pipe, WORKERS):
                raise TypeError(
                    "The loader has no length, since set_length follows the split and may count one worker's "
                    "items or those of all. Put it before the split."
                )
    shard_over_workers(tail, shard)
    return length_of(tail)


def _refuse_foreign_filters(tail: Any) -> None:
    for pipe in walk.walk(tail):
        if walk.has_method(pipe, "apply_sharding") and not isinstance(pipe, ShardingFilter):
            raise TypeError(f"The loader has no length, since {name_of(pipe)} may not count its own shard.")
