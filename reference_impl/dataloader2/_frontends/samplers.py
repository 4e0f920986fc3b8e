"""What can be known of a sampler without running it."""

from __future__ import annotations

import copy
import itertools
import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from dataloader2._core import rng
from dataloader2._core.graph import GENERATORS

DEPTH = 6  # of samplers that wrap samplers


class Segment(NamedTuple):
    """What a job took of an epoch before a resize: the samples of each rank, or one count for all."""

    world_size: int
    samples: tuple[int, ...]


def wrapped(sampler: Any) -> dict[str, Any]:
    """The samplers that are its attributes."""
    return {
        name: value
        for name, value in getattr(sampler, "__dict__", {}).items()
        if isinstance(value, Sampler) or (name in ("sampler", "batch_sampler") and value is not None)
    }


def nested(sampler: Any, path: str = "sampler") -> Iterator[tuple[str, Any]]:
    """The sampler and all that it wraps, outermost first and each with its path."""
    yield path, sampler
    for name, inner in wrapped(sampler).items() if path.count(".") < DEPTH else ():
        yield from nested(inner, f"{path}.{name}")


def is_distributed(sampler: Any) -> bool:
    """Whether it deals out its indices as torch's DistributedSampler does."""
    return getattr(type(sampler), "__iter__", None) is DistributedSampler.__iter__


def own_generators(sampler: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in getattr(sampler, "__dict__", {}).items()
        if issubclass(type(value), GENERATORS)  # `isinstance` runs Python code for torch's
        and not (rng.is_global(value) or isinstance(value, random.SystemRandom))
    }


def next_items(items: Iterator[Any], count: int) -> Iterator[Any]:
    """Not `islice`, which calls `iter`: that rewinds a source that is its own iterator."""
    return map(next, itertools.repeat(items, count))


def unbatched(index_sampler: Any, batched: bool) -> tuple[Any, BatchSampler | None]:
    """The sampler behind torch's own BatchSampler, and that BatchSampler."""
    if batched and type(index_sampler) is BatchSampler:
        return index_sampler.sampler, index_sampler
    return index_sampler, None


def fixed_indices(sampler: Any) -> int:
    """How many indices are decided once the first is taken, so that taking them early changes nothing."""
    kind = type(sampler)
    if kind is RandomSampler and sampler.generator is not None:
        # It comes back to the caller's generator after each permutation, the last one included.
        return 0 if sampler.replacement else min(len(sampler.data_source), int(sampler.num_samples))
    if kind is SubsetRandomSampler:  # which reads its indices as it goes
        return fixed_indices(sampler.indices) if type(sampler.indices) in (range, tuple) else 0
    known = SequentialSampler, RandomSampler, WeightedRandomSampler, DistributedSampler, range, tuple
    return sys.maxsize if kind in known else 0


def whole_order(sampler: DistributedSampler[Any]) -> DistributedSampler[Any]:
    """The order that the sampler deals out to its ranks, without padding."""
    whole = copy.copy(sampler)
    whole.num_replicas, whole.rank = 1, 0
    whole.num_samples = whole.total_size = len(sampler.dataset)  # type: ignore[arg-type]
    return whole


def remaining(sampler: DistributedSampler[Any], earlier: Sequence[Segment]) -> list[int]:
    """This rank's shard of what the earlier jobs left of the epoch, padded or cut as the sampler would."""
    order = np.fromiter(whole_order(sampler), np.int64)
    for world_size, samples in earlier:
        places = np.arange(len(order))
        order = order[places // world_size >= np.array(samples)[places % world_size % len(samples)]]
    ranks = sampler.num_replicas
    each = len(order) // ranks if sampler.drop_last else -(-len(order) // ranks)
    shard: list[int] = np.resize(order, each * ranks)[sampler.rank :: ranks].tolist()
    return shard
