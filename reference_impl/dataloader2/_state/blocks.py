"""The position of a block pipeline: which blocks of each source every rank has delivered.

Blocks are numbered through all passes, so block `k` of pass `p` is `p * blocks + k`. Each pass is cut into
one consecutive portion for each rank. A rank reads its blocks in rising order, so one cursor says what it has
delivered. A resize gathers what the cursors have not reached, and cuts that into portions again.
"""

from __future__ import annotations

import bisect
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple


class Cursor(NamedTuple):
    """One rank's place in one source."""

    block: int = 0  # all of the rank's blocks before this one were delivered
    offset: int = 0  # items of that block, or tokens if it is packed, that were delivered
    checksum: int = 0  # of that block, if the offset is not 0
    samples: int = 0  # delivered since the blocks were dealt
    tokens: int = 0


class Identity(NamedTuple):
    """What a source's blocks are made from."""

    pipes: str  # a digest of the pipes and their options
    data: str  # of the files' names, sizes and some of their bytes
    stamps: str  # of their modification times, which a copy changes too
    blocks: int  # in one pass
    contents: str | None = None  # of all their bytes, or empty if they are too many; None in the first states


class Rule(NamedTuple):
    """A source's part in a mixture. A change deals the blocks again, and shares count from there."""

    weight: float = 1.0
    by: str = "samples"
    on_exhausted: str = "stop"


@dataclass(frozen=True)
class SourceState:
    name: str
    key: int  # sets its shuffles apart from those of other sources, and outlives a change of name
    identity: Identity
    rule: Rule
    cursors: tuple[Cursor, ...]  # one for each rank
    begun: int = 0  # the passes that were begun before the blocks were dealt
    left: tuple[tuple[int, int], ...] = ()  # the ranges of blocks that those passes had left
    partial: tuple[tuple[int, int, int], ...] = ()  # the block, offset and checksum of any that were open
    samples: int = 0  # delivered before the blocks were dealt
    tokens: int = 0

    def to_json(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> SourceState:
        parsed = {
            "identity": Identity(*fields["identity"]),
            "rule": Rule(*fields["rule"]),
            "cursors": tuple(Cursor(*cursor) for cursor in fields["cursors"]),
            "left": tuple(map(tuple, fields["left"])),
            "partial": tuple(map(tuple, fields["partial"])),
        }
        return cls(**{**fields, **parsed})

    def queue(self, rank: int) -> Iterator[int]:
        """The blocks that this rank has yet to deliver. A source that repeats has no last one."""
        end = None if self.rule.on_exhausted == "repeat" else max(1, self.begun)
        return itertools.chain.from_iterable(self._ahead(rank, end))

    def open_blocks(self, rank: int) -> dict[int, tuple[int, int]]:
        """The offset and the checksum of each block that must not be delivered from its start."""
        cursor = self.cursors[rank]
        opened = [*self.partial, cursor[:3]] if cursor.offset else self.partial
        return {block: (offset, checksum) for block, offset, checksum in opened}

    def dealt_again(self, world_size: int, rule: Rule) -> SourceState:
        reached = max(cursor.block + bool(cursor.offset) for cursor in self.cursors)
        begun = max(self.begun, -(-reached // self.identity.blocks))
        left: list[tuple[int, int]] = []
        ahead = (part for rank in range(len(self.cursors)) for part in self._ahead(rank, begun))
        for start, stop in sorted((part.start, part.stop) for part in ahead):
            left.append((left.pop()[0] if left and left[-1][1] == start else start, stop))
        opened = {each[0]: each for each in [*self.partial, *(c[:3] for c in self.cursors if c.offset)]}
        return replace(
            self,
            rule=rule,
            cursors=(Cursor(),) * world_size,
            begun=begun,
            left=tuple(left),
            partial=tuple(sorted(each for block, each in opened.items() if _holds(left, block))),
            samples=self.samples + sum(cursor.samples for cursor in self.cursors),
            tokens=self.tokens + sum(cursor.tokens for cursor in self.cursors),
        )

    @property
    def passes(self) -> float:
        """How often the source was delivered, counted in whole blocks."""
        dealt = self.dealt_again(1, self.rule)
        return dealt.begun - sum(stop - start for start, stop in dealt.left) / self.identity.blocks

    def _ahead(self, rank: int, end: int | None) -> Iterator[range]:
        """The rank's blocks from its cursor on, in the passes before `end`."""
        block, size, ranks = self.cursors[rank].block, self.identity.blocks, len(self.cursors)
        earlier = [number for number in self._left_by_pass if number >= block // size]
        first = max(self.begun, block // size)
        for number in itertools.chain(earlier, itertools.count(first) if end is None else range(first, end)):
            whole = _Ranges([range(number * size, (number + 1) * size)])
            # The portions rotate, or a rank with a short one would repeat it more often than the others.
            for part in self._left_by_pass.get(number, whole).portion((rank + number) % ranks, ranks):
                if rest := part[max(0, block - part.start) :]:
                    yield rest

    @cached_property
    def _left_by_pass(self) -> dict[int, _Ranges]:
        size, passes = self.identity.blocks, dict[int, list[range]]()
        for start, stop in self.left:
            for number in range(start // size, -(-stop // size)):
                part = range(max(start, number * size), min(stop, (number + 1) * size))
                passes.setdefault(number, []).append(part)
        return {number: _Ranges(parts) for number, parts in passes.items()}


class _Ranges:
    def __init__(self, parts: list[range]) -> None:
        self._parts = parts
        self._starts = [0, *itertools.accumulate(map(len, parts))]

    def portion(self, number: int, portions: int) -> Iterator[range]:
        start, stop = (self._starts[-1] * each // portions for each in (number, number + 1))
        for index in range(bisect.bisect(self._starts, start) - 1, bisect.bisect_left(self._starts, stop)):
            before = self._starts[index]
            yield self._parts[index][max(0, start - before) : stop - before]


def _holds(ranges: Sequence[tuple[int, int]], block: int) -> bool:
    index = bisect.bisect(ranges, block, key=lambda each: each[0]) - 1
    return index >= 0 and block < ranges[index][1]


BlockState = tuple[SourceState, ...]
