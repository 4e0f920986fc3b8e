"""Checks that a user may run on a graph. The loader calls none of them."""

from typing import Any

from dataloader2._core.graph import inputs, walk
from dataloader2._core.torch_imports import ShardingFilter, Shuffler


def _check_shuffle_before_sharding(datapipe: Any) -> bool:
    """Whether every path from a source to a last `sharding_filter` passes a shuffler."""
    filters = [pipe for pipe in _up_to(ShardingFilter, datapipe) if isinstance(pipe, ShardingFilter)]
    return all(isinstance(pipe, Shuffler) or inputs(pipe) for pipe in _up_to(Shuffler, *filters))


def _up_to(kind: type, *sinks: Any) -> list[Any]:
    return walk(*sinks, inputs_of=lambda pipe: [] if isinstance(pipe, kind) else inputs(pipe))
