"""What can be said of a graph under given settings, without running it."""

from __future__ import annotations

from typing import Any

from dataloader2._torch import ShardingFilter
from dataloader2.datapipes.iter import FullSync
from dataloader2.graph import walk
from dataloader2.graph.plan import branches
from dataloader2.graph.shard import (
    RANKS,
    WORKERS,
    is_dispatch,
    unsplit_sources,
)
from dataloader2.graph.walk import name_of
from dataloader2.ranks import group_exists, rank_and_world_size
from dataloader2.running.chain import Chain, find_chain
from dataloader2.running.settings import Settings


def before_fullsync(tail: Any) -> Any:
    return tail.source_datapipe if isinstance(tail, FullSync) else tail


def uses_threads(tail: Any) -> bool:
    return any(map(is_threaded, walk.walk(tail)))


def is_threaded(pipe: Any) -> bool:
    return getattr(type(pipe), "uses_threads", False)


def warnings_for(tail: Any, settings: Settings) -> list[str]:
    """The ways in which this graph would deliver samples more than once."""
    found = []
    if settings.uneven is None and group_exists() and rank_and_world_size()[1] > 1:
        found.append(
            "There are several ranks but no DistributedReadingService, so every rank gets all the data. Use "
            "SequentialReadingService(DistributedReadingService(), MultiProcessingReadingService(...))."
        )
    repeated = {}
    if settings.world_size > 1:
        repeated["rank"] = unsplit_sources(tail, RANKS)
    if settings.workers > 1:
        repeated["worker"] = []
        for branch in branches(tail):
            once = walk.ids(walk.walk(branch.dispatched)) if branch.dispatched is not None else set()
            repeated["worker"] += [p for p in unsplit_sources(branch.tail, WORKERS) if id(p) not in once]
    for level, sources in repeated.items():
        found.extend(
            f"Nothing shards {name_of(source)} over {level}s, so every {level} repeats all its items and "
            "they are duplicated. Add .sharding_filter() after it, and after any .shuffle()."
            for source in sources
        )
    return found


def why_replay(tail: Any, settings: Settings) -> str | None:
    """Why a resume must replay the epoch so far, and cannot change the layout. None if neither holds."""
    tail = before_fullsync(tail)
    chain = find_chain(tail)
    if not isinstance(chain, Chain):
        return chain
    if settings.workers:
        parts = [find_chain(branch.tail) for branch in branches(tail)]
        if len(parts) != 1 or not isinstance(parts[0], Chain):
            return "the ShardingFilter follows a pipe that is not replicable"
        if parts[0].items_per_step != chain.items_per_step:
            return "a Batcher follows a pipe that is not replicable"
    return None


def check_seed_per_item(tail: Any) -> None:
    pipes = walk.walk(tail)
    filters = [pipe for pipe in pipes if type(pipe) is ShardingFilter]
    if (
        not filters
        or any(f.sharding_group_filter is not None for f in filters)
        or any(map(is_dispatch, pipes))
    ):
        raise ValueError(
            "seed_per_item=True seeds by an item's index at sharding_filter(), so the graph needs one "
            "that is bound to no level, and no sharding_round_robin_dispatch."
        )
