"""What can be said of a graph under given settings, without running it."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

from dataloader2._torch import IterableWrapper, IterDataPipe, MapShuffler, ShardingFilter
from dataloader2.datapipes._base import Unhooked, length_of
from dataloader2.datapipes.iter import FullSync, LengthSetter
from dataloader2.graph import walk
from dataloader2.graph.plan import branches, dispatched_part
from dataloader2.graph.shard import (
    RANKS,
    WORKERS,
    Shard,
    is_dispatch,
    shard_over_ranks,
    shard_over_workers,
    unsplit_sources,
)
from dataloader2.graph.walk import name_of
from dataloader2.ranks import group_exists, rank_and_world_size
from dataloader2.running.chain import Chain, find_chain
from dataloader2.running.settings import Settings


def before_fullsync(tail: Any) -> Any:
    return tail.source_datapipe if isinstance(tail, FullSync) else tail


def uses_threads(tail: Any) -> bool:
    return any(map(_is_threaded, walk.walk(tail)))


def _is_threaded(pipe: Any) -> bool:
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


def explain(tail: Any, settings: Settings, *, own_draws: bool, replay: str | None) -> str:
    """The plan, in words."""
    lines = [f"rank {settings.rank} of {settings.world_size}, {settings.workers} workers"]
    elsewhere: set[int] = set()
    for branch in branches(tail) if settings.workers else ():
        for place, end in (("dispatcher", branch.dispatched), ("each worker", branch.tail)):
            pipes = [] if end is None else [pipe for pipe in walk.walk(end) if id(pipe) not in elsewhere]
            elsewhere |= walk.ids(pipes)
            lines += [f"{place}: {_listed(pipes)}"] if pipes else []
    here = [pipe for pipe in walk.walk(tail) if id(pipe) not in elsewhere]
    lines += [f"main process: {_listed(here)}"] if here else []
    lines += [f"uneven ranks: {settings.uneven}"] if settings.uneven else []
    lines.append(
        "resume: skips what was delivered, on any number of ranks and workers"
        if replay is None
        else f"resume: replays the epoch so far, on the same layout only, because {replay}"
    )
    if any(map(_is_threaded, here)) or settings.local_prefetch:
        lines.append(
            "draws: may not repeat, since a thread of the main process shares the caller's generators"
        )
    elif uses_threads(tail):
        lines.append("draws: repeat for the same seed only if all of a worker's draws happen on one thread")
    elif here and not own_draws:
        lines.append("draws: in the main process, from the caller's generators until seed() is called")
    else:
        lines.append("draws: repeat for the same seed")
    return "\n".join([*lines, *(f"warning: {text}" for text in warnings_for(tail, settings))])


def _listed(pipes: list[Any]) -> str:
    return " -> ".join(name_of(pipe) for pipe in reversed(pipes))
