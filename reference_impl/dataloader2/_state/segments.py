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


def unseen_positions(
    length: int, segments: Sequence[Segment], items_per_step: int
) -> tuple[list[int], range]:
    """`unseen` of `range(length)` without a walk through it: a few positions, and all from some point on."""
    ragged, rest = list[int](), range(length)
    for segment in segments:
        taken = _taken(segment, items_per_step)
        start, stop = min(taken) * len(taken), max(taken) * len(taken)
        start_in_rest, stop_in_rest = max(0, start - len(ragged)), max(0, stop - len(ragged))
        partly_seen = itertools.chain(ragged[start:stop], rest[start_in_rest:stop_in_rest])
        ragged, rest = (
            [*itertools.compress(partly_seen, _is_left(taken)), *ragged[stop:]],
            rest[stop_in_rest:],
        )
    return ragged, rest


def _taken(segment: Segment, items_per_step: int) -> list[int]:
    """How many items each shard delivered."""
    steps = segment.steps * segment.world_size if len(segment.steps) == 1 else segment.steps
    return [
        outputs_of_worker(steps_of_rank, worker, segment.workers) * items_per_step
        for worker in range(segment.workers)
        for steps_of_rank in steps
    ]


def _is_left(taken: list[int]) -> Iterator[bool]:
    return (row >= count for row in range(min(taken), max(taken)) for count in taken)


def _left_by(segment: Segment, items: Iterator[T], items_per_step: int) -> Iterator[T]:
    taken = _taken(segment, items_per_step)
    ragged = itertools.islice(items, min(taken) * len(taken), max(taken) * len(taken))
    return itertools.chain(itertools.compress(ragged, _is_left(taken)), items)
