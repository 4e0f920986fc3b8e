"""Searching and editing a `DataPipeGraph`."""

from __future__ import annotations

from collections import deque
from typing import Any

from dataloader2._core.graph import as_graph, ids, inputs, replace_pipe, walk
from dataloader2._core.torch_imports import DataPipe, DataPipeGraph

__all__ = ["find_dps", "list_dps", "remove_dp", "replace_dp"]


def find_dps(graph: DataPipeGraph, dp_type: type[Any]) -> list[Any]:
    """The pipes of exactly this type, depth first."""
    seen: dict[int, Any] = {}
    stack = list(reversed(graph.values()))
    while stack:
        pipe, upstream = stack.pop()
        if id(pipe) not in seen:
            seen[id(pipe)] = pipe
            stack.extend(reversed(upstream.values()))
    return [pipe for pipe in seen.values() if type(pipe) is dp_type]


def list_dps(graph: DataPipeGraph, exclude_dps: DataPipe | list[DataPipe] | None = None) -> list[DataPipe]:
    """All pipes, breadth first from the sink, but for `exclude_dps` and what is upstream of them."""
    excluded = exclude_dps if isinstance(exclude_dps, list | tuple) else [exclude_dps]
    seen = ids(walk(*(pipe for pipe in excluded if pipe is not None)))
    found = []
    queue = deque(graph.values())
    while queue:
        pipe, upstream = queue.popleft()
        if id(pipe) not in seen:
            seen.add(id(pipe))
            found.append(pipe)
            queue.extend(upstream.values())
    return found


def replace_dp(graph: DataPipeGraph, old_datapipe: DataPipe, new_datapipe: DataPipe) -> DataPipeGraph:
    """Make the consumers of one pipe read from another, in place, and return the new graph."""
    return as_graph(replace_pipe(_sink(graph), old_datapipe, new_datapipe))


def remove_dp(graph: DataPipeGraph, datapipe: DataPipe) -> DataPipeGraph:
    """Make the consumers of a pipe read from its source, in place, and return the new graph."""
    sink, sources = _sink(graph), inputs(datapipe)
    if not sources:
        raise RuntimeError("Cannot remove the source DataPipe: nothing would feed its consumers.")
    if len(sources) > 1:
        raise RuntimeError("Cannot remove the receiving DataPipe: it has several inputs. Use replace_dp.")
    return as_graph(replace_pipe(sink, datapipe, sources[0]))


def _sink(graph: DataPipeGraph) -> DataPipe:
    if len(graph) != 1:
        raise AssertionError(f"A graph must have one output pipe, but this one has {len(graph)}.")
    return next(iter(graph.values()))[0]
