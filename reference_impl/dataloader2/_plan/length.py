"""The steps of an epoch, counted on a copy of the graph that is sharded as the real one will be."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

from dataloader2._core.graph import copy_graph, name_of, replace_pipe, walk
from dataloader2._core.objects import iterates_by_index
from dataloader2._core.protocols import Counted, Shardable, implementing, implements
from dataloader2._core.topology import Topology
from dataloader2._core.torch_imports import (
    Batcher,
    Collator,
    Concater,
    IterableWrapper,
    IterDataPipe,
    MapDataPipe,
    Mapper,
    MapShuffler,
    ShardingFilter,
    Shuffler,
    Zipper,
)
from dataloader2._plan.diagnostics import warnings_for
from dataloader2._plan.placement import before_fullsync, branches, dispatched_part
from dataloader2._plan.settings import Settings
from dataloader2._plan.sharding import (
    WORKERS,
    shard_over_ranks,
    shard_over_workers,
    unsplit_sources,
)
from dataloader2._state.position import EpochState
from dataloader2.datapipes._base import Unhooked, length_of
from dataloader2.datapipes.iter import LengthSetter, MapToIterConverter

_COUNTED = {
    Batcher,
    Collator,
    Concater,
    Mapper,
    MapShuffler,
    MapToIterConverter,
    ShardingFilter,
    Shuffler,
    Zipper,
}


def steps_of_rank(sink: Any, settings: Settings) -> int:
    """The steps of a whole epoch. TypeError where the graph cannot tell them exactly."""
    if settings.init_fn is not None or settings.reset_fn is not None:
        raise TypeError("The loader has no length, since its init or reset function may change the graph.")
    sink = before_fullsync(sink)
    if settings.workers > 1 and any("over workers" in text for text in warnings_for(sink, settings)):
        raise TypeError("The loader has no length, since nothing shards a source over the workers.")
    # Shards shrink as the rank rises, so the first and the last rank bound all others.
    topology = settings.topology
    ranks = [0, topology.world_size - 1] if settings.ranks_agree else [topology.rank]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The source has no length")  # where header would guess
        try:
            counts = [_own_steps(sink, replace(topology, rank=rank), settings.workers) for rank in ranks]
        except (Warning, NotImplementedError) as error:
            raise TypeError(f"The loader has no length: {error}") from None
    return max(counts) if settings.uneven == "pad" else min(counts)


def assured_steps(sink: Any, settings: Settings, state: EpochState) -> int:
    """How many steps this rank is certain to get from an epoch that opens at this state, at least.

    The `__len__` of a stream does not count. It may be an estimate, which harms no ranks that ask.
    """
    if not settings.ranks_agree or not all(map(_is_counted, walk(before_fullsync(sink)))):
        return 0
    try:
        steps = steps_of_rank(sink, replace(settings, uneven="keep"))
    except TypeError:
        return 0
    if state.earlier:
        delivered = sum(sum(each.steps) * each.world_size // len(each.steps) for each in state.earlier)
        # Each worker may end on a short batch, in the whole epoch as in what the segments left of it.
        steps -= -(-delivered // settings.topology.world_size) + 2 * max(1, settings.workers)
    return max(0, steps if state.replay else steps - state.steps)


def _is_counted(pipe: Any) -> bool:
    if type(pipe) is IterableWrapper:
        return iterates_by_index(type(pipe.iterable))
    return type(pipe) in _COUNTED or isinstance(pipe, MapDataPipe) or implements(pipe, Counted)


class _Sized(Unhooked, IterDataPipe[Any]):
    """Stands for a part of the graph that is only measured."""

    split_elsewhere = True

    def __init__(self, length: int) -> None:
        self.length = length

    def __len__(self) -> int:
        return self.length


def _own_steps(sink: Any, topology: Topology, workers: int) -> int:
    sink = copy_graph(sink)
    for pipe in walk(sink):
        if type(pipe) is MapShuffler:  # its own length ignores its indices
            sink = replace_pipe(sink, pipe, IterableWrapper(range(len(pipe.indices))))
    if topology.world_size > 1:
        _refuse_foreign_filters(sink)
    shard_over_ranks(sink, topology)
    for branch in branches(sink) if workers else ():
        total = sum(_worker_steps(branch.sink, topology.of_worker(n, workers)) for n in range(workers))
        sink = replace_pipe(sink, branch.sink, _Sized(total))
    return length_of(sink)


def _worker_steps(sink: Any, topology: Topology) -> int:
    sink = copy_graph(sink)
    dispatched = dispatched_part(sink)
    if dispatched is not None:
        items = len(range(topology.worker, length_of(dispatched), topology.workers))
        sink = replace_pipe(sink, dispatched, _Sized(items))
    if topology.workers > 1:
        _refuse_foreign_filters(sink)
        for pipe in walk(sink):
            if isinstance(pipe, LengthSetter) and not unsplit_sources(pipe, WORKERS):
                raise TypeError(
                    "The loader has no length, since set_length follows the split and may count one worker's "
                    "items or those of all. Put it before the split."
                )
    shard_over_workers(sink, topology)
    return length_of(sink)


def _refuse_foreign_filters(sink: Any) -> None:
    for pipe in implementing(walk(sink), Shardable):
        if not isinstance(pipe, ShardingFilter):
            raise TypeError(f"The loader has no length, since {name_of(pipe)} may not count its own shard.")
