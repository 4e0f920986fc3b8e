"""Checks that a user may run on a graph. The loader calls none of them."""

from typing import Any

from dataloader2._torch import ShardingFilter, Shuffler
from dataloader2.graph.walk import inputs, walk


def _check_shuffle_before_sharding(datapipe: Any) -> bool:
    """Whether every path from a source to a last `sharding_filter` passes a shuffler."""
    filters = [pipe for pipe in _up_to(ShardingFilter, datapipe) if isinstance(pipe, ShardingFilter)]
    return all(isinstance(pipe, Shuffler) or inputs(pipe) for pipe in _up_to(Shuffler, *filters))


def _up_to(kind: type, *tails: Any) -> list[Any]:
    return walk(*tails, inputs_of=lambda pipe: [] if isinstance(pipe, kind) else inputs(pipe))
