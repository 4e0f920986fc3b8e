"""Sharding by level: first over ranks, then over each rank's workers."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any

from dataloader2._torch import SHARDING_PRIORITIES, ShardingFilter
from dataloader2.datapipes.iter.util.sharding import ShardingRoundRobinDispatcher
from dataloader2.dataset.indices import RankBatcher
from dataloader2.dataset.stream import DividedStream
from dataloader2.graph.walk import has_method, ids, inputs, name_of, walk

RANKS = SHARDING_PRIORITIES.DISTRIBUTED
WORKERS = SHARDING_PRIORITIES.MULTIPROCESSING


@dataclass(frozen=True)
class Shard:
    """One worker of one rank. A rank with no workers counts as having one."""

    rank: int = 0
    world_size: int = 1
    worker: int = 0
    workers: int = 1

    @property
    def number(self) -> int:
        # Ranks vary fastest, so that they differ by one item at most whatever the number of workers.
        return self.worker * self.world_size + self.rank

    @property
    def count(self) -> int:
        return self.world_size * self.workers


def is_dispatch(pipe: Any) -> bool:
    return type(pipe) is ShardingRoundRobinDispatcher


def is_split(pipe: Any) -> bool:
    return is_dispatch(pipe) or has_method(pipe, "apply_sharding")


def is_dealt(pipe: Any) -> bool:
    """Whether the pipe stands for items that other processes have split already."""
    return getattr(type(pipe), "stands_for_split", False)


def filters_at(pipe: Any, level: int) -> bool:
    """Whether the pipe is a filter, torch's or a user's, that heeds this level."""
    if not has_method(pipe, "apply_sharding"):
        return False
    return not isinstance(pipe, ShardingFilter) or pipe.sharding_group_filter in (None, level)


def before_ranks_split(tail: Any) -> set[int]:
    """The ids of the pipes whose items the ranks have yet to divide."""
    return ids(walk(*(source for pipe in walk(tail) if filters_at(pipe, RANKS) for source in inputs(pipe))))


def shard_over_ranks(tail: Any, rank: int, world_size: int) -> None:
    pipes = walk(tail)
    filters = [pipe for pipe in pipes if filters_at(pipe, RANKS)]
    _refuse_twice(filters, "ranks")
    for pipe in filters:
        _apply(pipe, world_size, rank, RANKS)
    for pipe in pipes:
        if type(pipe) is RankBatcher:
            pipe.world_size = world_size
        elif type(pipe) is DividedStream and not filters:
            pipe.rank = rank
    for marker in filter(is_dispatch, pipes):
        splits_ranks = [other for other in pipes if filters_at(other, RANKS) or is_dispatch(other)]
        before = any(other is not marker and _feeds(other, marker) for other in splits_ranks)
        if not before and not any(_feeds(marker, other) for other in filters):
            marker.rank, marker.world_size = rank, world_size


def shard_over_workers(tail: Any, shard: Shard) -> None:
    """Apply the worker level to a graph that has had the rank level."""
    for pipe in worker_filters(tail, shard.workers):
        if isinstance(pipe, ShardingFilter):
            if shard.world_size > 1 and pipe.sharding_group_filter is None:
                # torch would number the shards with workers varying fastest, so both levels go in as one.
                pipe.apply_sharding(1, 0, RANKS)
                pipe.apply_sharding(shard.count, shard.number, WORKERS)
            elif shard.workers > 1:
                pipe.apply_sharding(shard.workers, shard.worker, WORKERS)
        elif _knows_levels(pipe):
            # A pipe that takes the level but ignores it would forget its rank for a split in one.
            if shard.workers > 1 or shard.world_size == 1:
                _apply(pipe, shard.workers, shard.worker, WORKERS)
        else:
            pipe.apply_sharding(shard.count, shard.number)


def worker_filters(tail: Any, workers: int) -> list[Any]:
    """The filters that split over workers: not those whose items a dispatcher has dealt."""
    filters = [p for p in walk(tail) if filters_at(p, WORKERS) and not any(map(is_dealt, walk(p)))]
    if workers > 1:
        _refuse_twice(filters, "workers")
    return filters


def unsplit_sources(tail: Any, level: int) -> list[Any]:
    """The sources whose items reach the tail without being split at this level."""

    def splits(pipe: Any) -> bool:
        return filters_at(pipe, level) or is_dispatch(pipe) or is_dealt(pipe)

    def delivered_from(pipe: Any) -> list[Any]:
        if splits(pipe):
            return []
        return [pipe.source_datapipe] if getattr(type(pipe), "follows_source", False) else inputs(pipe)

    reached = walk(tail, inputs_of=delivered_from)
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


def _apply(pipe: Any, count: int, number: int, level: int) -> None:
    pipe.apply_sharding(count, number, *([level] if _knows_levels(pipe) else []))
