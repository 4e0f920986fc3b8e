"""Seeding the pipes of a graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

from dataloader2.graph.shard import is_split
from dataloader2.graph.walk import has_method, ids, unique, walk
from dataloader2.random import SeedGenerator

__all__ = ["set_datapipes_seed", "set_graph_random_seed"]

P = TypeVar("P")


def set_datapipes_seed(
    datapipes: Iterable[Any], seed_generator: SeedGenerator, distributed_shared: bool
) -> None:
    """Give each pipe that has `set_seed` the next seed of the shared or the local stream."""
    draw = seed_generator.generate_shared_seed if distributed_shared else seed_generator.generate_seed
    for pipe in datapipes:
        if has_method(pipe, "set_seed"):
            pipe.set_seed(draw())


def set_graph_random_seed(datapipe: P, seed_generator: SeedGenerator) -> P:
    """Seed pipes before a split alike in all shards, so that shards are disjoint, and the rest apart."""
    pipes = walk(datapipe)
    shared = unique(pipe for split in pipes if is_split(split) for pipe in walk(split))
    set_datapipes_seed(shared, seed_generator, distributed_shared=True)
    done = ids(shared)
    set_datapipes_seed([p for p in pipes if id(p) not in done], seed_generator, distributed_shared=False)
    return datapipe
