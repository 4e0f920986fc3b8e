"""Sharding by level: first over ranks, then over each rank's workers."""

from __future__ import annotations

import inspect
import os
import warnings
from typing import Any

from dataloader2._core.graph import ids, inputs, name_of, walk
from dataloader2._core.objects import snapshot
from dataloader2._core.protocols import (
    Dispatching,
    LooksUp,
    RankAware,
    Shardable,
    implementing,
    implements,
    is_dispatch,
    is_split_elsewhere,
)
from dataloader2._core.topology import Topology
from dataloader2._core.torch_imports import SHARDING_PRIORITIES, ShardingFilter

RANKS = SHARDING_PRIORITIES.DISTRIBUTED
WORKERS = SHARDING_PRIORITIES.MULTIPROCESSING


def filters_at(pipe: Any, level: int) -> bool:
    """Whether the pipe is a filter, torch's or a user's, that splits at this level."""
    if not implements(pipe, Shardable):
        return False
    return not isinstance(pipe, ShardingFilter) or pipe.sharding_group_filter in (None, level)


def before_ranks_split(sink: Any) -> set[int]:
    """The ids of the pipes whose items the ranks have yet to divide."""
    return ids(walk(*(source for pipe in walk(sink) if filters_at(pipe, RANKS) for source in inputs(pipe))))


def shard_over_ranks(sink: Any, topology: Topology) -> None:
    if topology.world_size == 1:
        return
    pipes, rank, world_size = walk(sink), topology.rank, topology.world_size
    filters = [pipe for pipe in pipes if filters_at(pipe, RANKS)]
    _refuse_twice(filters, "ranks")
    for pipe in filter(_knows_levels, filters):  # the others are called once, in the process that runs them
        pipe.apply_sharding(world_size, rank, RANKS)
    for aware in implementing(pipes, RankAware):
        aware._set_rank(rank, world_size, bool(filters))
    for marker in implementing(pipes, Dispatching):
        splits_ranks = [other for other in pipes if filters_at(other, RANKS) or is_dispatch(other)]
        before = any(other is not marker and _feeds(other, marker) for other in splits_ranks)
        if not before and not any(_feeds(marker, other) for other in filters):
            marker._split_over_ranks(rank, world_size)


def shard_over_workers(sink: Any, topology: Topology) -> None:
    """Apply the worker level to a graph that has had the rank level."""
    filters = worker_filters(sink, topology.workers)
    finish_ranks([pipe for pipe in walk(sink) if id(pipe) not in ids(filters)], topology)
    both_levels = topology.world_size > 1 and topology.workers > 1
    for pipe in filters:
        is_torchs = isinstance(pipe, ShardingFilter)
        if not _knows_levels(pipe):
            pipe.apply_sharding(topology.shards, topology.shard)
        elif (
            topology.world_size > 1 and pipe.sharding_group_filter is None
            if is_torchs
            else both_levels and _keeps_only_last_call(pipe, topology)
        ):
            # Both levels go in as one. torch's filter would number the shards with workers varying fastest.
            pipe.apply_sharding(1, 0, RANKS)
            pipe.apply_sharding(topology.shards, topology.shard, WORKERS)
        elif topology.workers > 1 or (topology.world_size == 1 and not is_torchs):
            pipe.apply_sharding(topology.workers, topology.worker, WORKERS)


def finish_ranks(pipes: list[Any], topology: Topology) -> None:
    """Give its rank to each filter that takes no level and that no worker level follows."""
    for pipe in implementing(pipes, Shardable) if topology.world_size > 1 else ():
        if not _knows_levels(pipe):
            pipe.apply_sharding(topology.world_size, topology.rank)


def _keeps_only_last_call(pipe: Any, topology: Topology) -> bool:
    """Whether the pipe ignores the level, so that the workers' call would make it forget its rank.

    That is tried in a fork, because further calls would spoil a pipe that narrows its data at each.
    """
    verdict, answer = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of forking with threads
        child = os.fork()
    if not child:
        try:
            states = []
            own, other = (
                (topology.workers, topology.worker, WORKERS),
                (topology.workers + 1, topology.workers, RANKS),
            )
            for call in own, other, own:
                pipe.apply_sharding(*call)
                states.append(snapshot(pipe, identities=False))
            os.write(answer, b"y" * (states[0] == states[2] != states[1]))
        finally:
            os._exit(0)
    os.close(answer)
    os.waitpid(child, 0)
    with open(verdict, "rb") as file:
        return bool(file.read())


def worker_filters(sink: Any, workers: int) -> list[Any]:
    """The filters that split over workers: not those whose items a dispatcher has dealt."""
    filters = [p for p in walk(sink) if filters_at(p, WORKERS) and not any(map(is_split_elsewhere, walk(p)))]
    if workers > 1:
        _refuse_twice(filters, "workers")
    return filters


def unsplit_sources(sink: Any, level: int) -> list[Any]:
    """The sources whose items reach the sink without being split at this level."""

    def splits(pipe: Any) -> bool:
        return filters_at(pipe, level) or is_dispatch(pipe) or is_split_elsewhere(pipe)

    def delivered_from(pipe: Any) -> list[Any]:
        if splits(pipe):
            return []
        return [pipe.source_datapipe] if implements(pipe, LooksUp) else inputs(pipe)

    reached = walk(sink, inputs_of=delivered_from)
    return [pipe for pipe in reached if not splits(pipe) and not inputs(pipe)]


def _feeds(source: Any, consumer: Any) -> bool:
    return any(pipe is source for pipe in walk(consumer))


def _refuse_twice(filters: list[Any], over: str) -> None:
    for later in filters:
        for earlier in filters:
            if earlier is not later and _feeds(earlier, later):
                raise RuntimeError(
                    f"Sharding twice over {over} would lose data: {name_of(earlier)} feeds {name_of(later)}. "
                    "Remove one, or bind one to ranks and one to workers with sharding_group_filter."
                )


def _knows_levels(pipe: Any) -> bool:
    return len(inspect.signature(pipe.apply_sharding).parameters) > 2
