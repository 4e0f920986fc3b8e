"""The arithmetic of resuming: which items of an epoch were delivered, from counts of steps alone.

Items are numbered as they reach `sharding_filter`. A shard takes every n-th, and a rank takes one output from
each of its workers in turn. Lower shards never have fewer items than higher ones, so no turn is passed over
before the last round, and step k of a rank always comes from its worker `k mod workers`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Segment:
    """A part of an epoch with one world size and worker count. The next segment shards what it left."""

    world_size: int
    workers: int
    steps: tuple[int, ...]  # of each rank; a single count stands for all


def outputs_of_worker(steps: int, worker: int, workers: int) -> int:
    """How many of a rank's first `steps` steps came from one worker."""
    return len(range(worker, steps, workers))


def unseen(items: Iterator[T], segments: Sequence[Segment], items_per_step: int) -> Iterator[T]:
    """The items that none of the segments delivered, in their order."""
    for segment in segments:
        items = _left_by(segment, items, items_per_step)
    return items


def _left_by(segment: Segment, items: Iterator[T], items_per_step: int) -> Iterator[T]:
    steps = segment.steps * segment.world_size if len(segment.steps) == 1 else segment.steps
    taken = [
        outputs_of_worker(steps_of_rank, worker, segment.workers) * items_per_step
        for worker in range(segment.workers)
        for steps_of_rank in steps
    ]
    least, most = min(taken), max(taken)
    ragged = itertools.islice(items, least * len(taken), most * len(taken))
    left = (row >= count for row in range(least, most) for count in taken)
    return itertools.chain(itertools.compress(ragged, left), items)
