"""Where in a graph several shards must see the same stream, and which shards those are."""

from __future__ import annotations

from typing import Any, NamedTuple

from dataloader2._core.graph import ids, inputs, name_of, walk
from dataloader2._core.protocols import (
    RankBatching,
    Seeded,
    Threaded,
    implementing,
    implements,
    is_dispatch,
    is_split,
    is_split_elsewhere,
)
from dataloader2._core.topology import Topology
from dataloader2._core.torch_imports import IterDataPipe, ShardingFilter
from dataloader2._plan.sharding import RANKS, worker_filters


class Scope(NamedTuple):
    key: str  # the same in the processes that must agree, and in a later run
    source: str  # the name to give in an error
    across_ranks: bool
    shares_rng: bool = False  # whether the pipes before it can be given generators of their own
    threaded: bool = False  # whether another thread makes the items

    @classmethod
    def of(cls, label: str, pipe: Any, topology: Topology, ranks: bool, workers: bool) -> Scope:
        key = label + f" rank {topology.rank}" * (topology.world_size > 1 and not ranks)
        key += f" worker {topology.worker}" * (topology.workers > 1 and not workers)
        return cls(
            key,
            _source_name(walk(pipe)[-1]),
            ranks and topology.world_size > 1,
            threaded=bool(implementing(walk(pipe), Threaded)),
        )


def _source_name(pipe: Any) -> str:
    """That of the user's own class, where the pipe only wraps it."""
    handle = vars(pipe).get("_holder", vars(pipe).get("_host"))  # of a sampler, or else of a dataset
    data = getattr(handle, "dataset", vars(pipe).get("iterable"))
    return name_of(pipe) if data is None else f"the {type(data).__name__}"


def scopes(sink: Any, topology: Topology, part: int) -> dict[int, Scope]:
    """By the id of a pipe: the input of each split or, for a resume to check, each source before none."""
    pipes, found = walk(sink), {}
    over_workers = ids(worker_filters(sink, 1))
    splits = [pipe for pipe in pipes if is_split(pipe) and len(inputs(pipe)) == 1]
    for number, split in enumerate(splits):
        (source,) = inputs(split)
        if implements(source, RankBatching):  # its batches depend on the world size, and its input does not
            source = source.source_datapipe
        ranks, workers = True, id(split) in over_workers
        if isinstance(split, ShardingFilter):  # as it stands, since a hook may have sharded it anew
            count = split.num_of_instances
            ranks = RANKS in split.groups and count in (topology.world_size, topology.shards)
            workers = count == topology.workers * (topology.world_size if ranks else 1)
        elif is_dispatch(split):
            ranks, workers = split.world_size > 1, True
        scope = Scope.of(f"{part} split {number}", source, topology, ranks, workers)
        found[id(source)] = scope._replace(shares_rng=not scope.threaded)
    checked = ids(walk(*splits))
    sources = [p for p in pipes if id(p) not in checked and isinstance(p, IterDataPipe) and not inputs(p)]
    for number, source in enumerate(sources):
        if not is_split_elsewhere(source) or implements(source, Seeded):  # not what another process sends
            found[id(source)] = Scope.of(f"{part} source {number}", source, topology, False, False)
    return found
