"""Seeding the pipes of a graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

from dataloader2._core.graph import ids, unique, walk
from dataloader2._core.protocols import Caching, Seeded, implementing, is_split, is_split_elsewhere
from dataloader2.random import SeedGenerator

P = TypeVar("P")


def set_datapipes_seed(
    datapipes: Iterable[Any], seed_generator: SeedGenerator, distributed_shared: bool
) -> None:
    """Give each pipe that has `set_seed` the next seed of the shared or the local stream."""
    draw = seed_generator.generate_shared_seed if distributed_shared else seed_generator.generate_seed
    for pipe in implementing(datapipes, Seeded):
        pipe.set_seed(draw())


def set_graph_random_seed(datapipe: P, seed_generator: SeedGenerator) -> P:
    """Seed pipes before a split alike in all shards, so that shards are disjoint, and the rest apart."""
    pipes = walk(datapipe)
    shared = unique(
        pipe for split in pipes if is_split(split) or is_split_elsewhere(split) for pipe in walk(split)
    )
    done = ids(shared)
    cached = ids(walk(*implementing(pipes, Caching)))
    for group, alike in (shared, True), ([p for p in pipes if id(p) not in done], False):
        set_datapipes_seed([p for p in group if id(p) not in cached], seed_generator, alike)
        if cached:
            _seed_cached([p for p in group if id(p) in cached], seed_generator._for_all_epochs(), alike)
    return datapipe


def _seed_cached(pipes: list[Any], seeds: SeedGenerator, alike: bool) -> None:
    """A cache must hold the same items in whichever epoch it fills, as it does again after a resume."""
    set_datapipes_seed(pipes, seeds, alike)
    for pipe in implementing(pipes, Caching):
        pipe._set_fill_seed(seeds.generate_shared_seed() if alike else seeds.generate_seed())
