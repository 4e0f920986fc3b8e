"""Which pipes run in a dispatcher, which in the workers and which in the main process."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dataloader2._core.graph import ids, inputs, unique, walk
from dataloader2._core.protocols import Replicable, implements, is_dispatch
from dataloader2._core.torch_imports import ChildContainer, MapDataPipe
from dataloader2.datapipes.iter import FullSync


@dataclass(frozen=True)
class Branch:
    """A part of the graph of which every worker runs a copy."""

    sink: Any
    dispatched: Any | None  # the sink of the part that runs once a rank, and is dealt to the workers


def before_fullsync(sink: Any) -> Any:
    return sink.source_datapipe if isinstance(sink, FullSync) else sink


def branches(sink: Any) -> list[Branch]:
    """The parts that go to workers. All else stays in the main process."""
    pipes = walk(sink)
    upstream = {id(pipe): ids(walk(pipe)) for pipe in pipes}
    before_dispatch = ids(walk(*filter(is_dispatch, pipes)))
    pinned = {id(pipe) for pipe in pipes if id(pipe) not in before_dispatch and not _is_replicable(pipe)}
    while True:
        in_main = {id(pipe) for pipe in pipes if upstream[id(pipe)] & pinned}
        edges = [source for pipe in pipes if id(pipe) in in_main for source in inputs(pipe)]
        sinks = unique(pipe for pipe in [sink, *edges] if id(pipe) not in in_main)
        # Only a stream can cross between processes, and only if no other branch shares its sources.
        stuck = {
            id(pipe)
            for pipe in sinks
            if isinstance(pipe, MapDataPipe | ChildContainer)
            or any(_must_wait(pipe, other, upstream) for other in sinks)
        }
        if not stuck:
            return [Branch(pipe, dispatched_part(pipe)) for pipe in sinks]
        pinned |= stuck


def dispatched_part(sink: Any) -> Any | None:
    """The pipe nearest the sources through which everything from a dispatch marker passes."""
    marked = ids(walk(*filter(is_dispatch, walk(sink))))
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

    return resolve(sink)


def _must_wait(pipe: Any, other: Any, upstream: dict[int, set[int]]) -> bool:
    shares_sources = other is not pipe and bool(upstream[id(pipe)] & upstream[id(other)])
    return shares_sources and id(pipe) not in upstream[id(other)]


def _is_replicable(pipe: Any) -> bool:
    return not implements(pipe, Replicable) or bool(pipe.is_replicable())
