"""Which pipes run in a dispatcher, which in the workers and which in the main process."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dataloader2._torch import ChildContainer, MapDataPipe
from dataloader2.graph.shard import is_dispatch
from dataloader2.graph.walk import ids, inputs, unique, walk


@dataclass(frozen=True)
class Branch:
    """A part of the graph of which every worker runs a copy."""

    tail: Any
    dispatched: Any | None  # the tail of the part that runs once a rank, and is dealt to the workers


def branches(tail: Any) -> list[Branch]:
    """The parts that go to workers. All else stays in the main process."""
    pipes = walk(tail)
    upstream = {id(pipe): ids(walk(pipe)) for pipe in pipes}
    before_dispatch = ids(walk(*filter(is_dispatch, pipes)))
    pinned = {id(pipe) for pipe in pipes if id(pipe) not in before_dispatch and not _is_replicable(pipe)}
    while True:
        in_main = {id(pipe) for pipe in pipes if upstream[id(pipe)] & pinned}
        edges = [source for pipe in pipes if id(pipe) in in_main for source in inputs(pipe)]
        tails = unique(pipe for pipe in [tail, *edges] if id(pipe) not in in_main)
        # Only a stream can cross between processes, and only if no other branch shares its sources.
        stuck = {
            id(pipe)
            for pipe in tails
            if isinstance(pipe, MapDataPipe | ChildContainer)
            or any(_must_wait(pipe, other, upstream) for other in tails)
        }
        if not stuck:
            return [Branch(pipe, dispatched_part(pipe)) for pipe in tails]
        pinned |= stuck


def dispatched_part(tail: Any) -> Any | None:
    """The pipe nearest the sources through which everything from a dispatch marker passes."""
    marked = ids(walk(*filter(is_dispatch, walk(tail))))
    resolved: dict[int, Any] = {}

    def resolve(pipe: Any) -> Any | None:
        if id(pipe) in marked:
            return pipe
        if id(pipe) not in resolved:
            resolved[id(pipe)] = None
            found = unique(result for result in map(resolve, inputs(pipe)) if result is not None)
            if found:
                resolved[id(pipe)] = found[0] if len(found) == 1 else pipe
        return resolved[id(pipe)]

    return resolve(tail)


def _must_wait(pipe: Any, other: Any, upstream: dict[int, set[int]]) -> bool:
    shares_sources = other is not pipe and bool(upstream[id(pipe)] & upstream[id(other)])
    return shares_sources and id(pipe) not in upstream[id(other)]


def _is_replicable(pipe: Any) -> bool:
    ask = getattr(pipe, "is_replicable", None)
    return ask is None or bool(ask())
