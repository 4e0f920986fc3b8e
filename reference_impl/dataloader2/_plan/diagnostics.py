"""What can be said of a graph under given settings, without running it."""

from __future__ import annotations

from typing import Any

from dataloader2._core.graph import ids, name_of, walk
from dataloader2._core.protocols import Threaded, implementing, is_dispatch
from dataloader2._core.topology import Topology, group_exists
from dataloader2._core.torch_imports import ShardingFilter
from dataloader2._plan.placement import branches
from dataloader2._plan.settings import Settings
from dataloader2._plan.sharding import (
    RANKS,
    WORKERS,
    unsplit_sources,
)
from dataloader2.datapipes.iter import ThreadPoolMapper


def warnings_for(sink: Any, settings: Settings) -> list[str]:
    """The ways in which this graph would deliver samples more than once."""
    found = []
    if settings.uneven is None and group_exists() and Topology.of().world_size > 1:
        found.append(
            "There are several ranks but no DistributedReadingService, so every rank gets all the data. Use "
            "SequentialReadingService(DistributedReadingService(), MultiProcessingReadingService(...))."
        )
    repeated = {}
    if settings.topology.world_size > 1:
        repeated["rank"] = unsplit_sources(sink, RANKS)
    # With a hook, which may shard the graph, the workers find that out for themselves.
    if settings.workers > 1 and settings.init_fn is None and settings.reset_fn is None:
        repeated["worker"] = []
        for branch in branches(sink):
            once = ids(walk(branch.dispatched)) if branch.dispatched is not None else set()
            repeated["worker"] += [p for p in unsplit_sources(branch.sink, WORKERS) if id(p) not in once]
    found += [unsplit_warning(source, level) for level, sources in repeated.items() for source in sources]
    if settings.has_replicas and _may_not_repeat(sink, settings):
        found.append(
            "The graph's functions run beside another thread, so if they use random numbers, the ranks of "
            "one data-parallel position get different ones. Give the loader a worker, and use no "
            "threadpool_map."
        )
    return found


def unsplit_warning(source: Any, level: str) -> str:
    return (
        f"Nothing shards {name_of(source)} over {level}s, so every {level} repeats all its items and "
        "they are duplicated. Add .sharding_filter() after it, and after any .shuffle()."
    )


def _may_not_repeat(sink: Any, settings: Settings) -> bool:
    threaded = implementing(walk(sink), Threaded)
    if settings.workers:
        return any(isinstance(pipe, ThreadPoolMapper) for pipe in threaded)
    return bool(threaded or settings.local_prefetch)


def check_seed_per_item(sink: Any) -> None:
    pipes = walk(sink)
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
