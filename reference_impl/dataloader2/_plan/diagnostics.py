"""What can be said of a graph under given settings, without running it."""

from __future__ import annotations

from typing import Any

from dataloader2._core.graph import ids, name_of, walk
from dataloader2._core.protocols import is_dispatch
from dataloader2._core.topology import Topology, group_exists
from dataloader2._core.torch_imports import ShardingFilter
from dataloader2._plan.placement import branches
from dataloader2._plan.settings import Settings
from dataloader2._plan.sharding import (
    RANKS,
    WORKERS,
    unsplit_sources,
)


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
    if settings.workers > 1:
        repeated["worker"] = []
        for branch in branches(sink):
            once = ids(walk(branch.dispatched)) if branch.dispatched is not None else set()
            repeated["worker"] += [p for p in unsplit_sources(branch.sink, WORKERS) if id(p) not in once]
    for level, sources in repeated.items():
        found.extend(
            f"Nothing shards {name_of(source)} over {level}s, so every {level} repeats all its items and "
            "they are duplicated. Add .sharding_filter() after it, and after any .shuffle()."
            for source in sources
        )
    return found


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
