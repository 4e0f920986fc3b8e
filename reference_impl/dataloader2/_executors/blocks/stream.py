"""One rank's blocks as one mixed stream. Between two items or rows, its cursors are all of its state."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from typing import Any

from dataloader2._executors.blocks.fetcher import Fetcher
from dataloader2._executors.blocks.schedule import RowSchedule
from dataloader2._runtime.blocks import Block
from dataloader2._state.blocks import SourceState
from dataloader2.datapipes.iter import Packer
from dataloader2.datapipes.iter.blocks.mixture import Shares, nothing_to_repeat
from dataloader2.datapipes.iter.blocks.packing import Tokens
from dataloader2.error import StateError

Record = list[int]  # the fields of each source's cursor, one after another

_GOLDEN_RATIO = 0.6180339887498949
# A source that repeats is taken for empty after two passes of empty blocks, and this many more.
_EMPTY_BLOCKS = 1000


class _Reader:
    """Reads one source's blocks, by items or by tokens."""

    def __init__(self, state: SourceState, number: int, rank: int, fetcher: Fetcher, by_token: bool) -> None:
        self._state, self._number, self._fetcher, self._by_token = state, number, fetcher, by_token
        self._open_blocks = state.open_blocks(rank)
        self._counts_tokens = state.rule.by == "tokens"
        self.block, self.offset, self.checksum, self.samples, self.tokens = state.cursors[rank]
        self._most_empty = 2 * state.identity.blocks // len(state.cursors) + _EMPTY_BLOCKS
        self._held: Block | None = None
        self._item = 0  # the one that the offset is at or in

    @property
    def delivered(self) -> int:
        return self.tokens if self._counts_tokens else self.samples

    def load(self) -> bool:
        """False if the source has run out."""
        empty = 0
        while self._held is None:
            if (found := self._fetcher.next_block(self._number, self.delivered)) is None:
                return False
            self.block, block = found
            self.offset, self.checksum = self._open_blocks.get(self.block, (0, block.checksum))
            if self.checksum != block.checksum:
                raise StateError(
                    f"Block {self.block} of {self._state.name!r} is not what it was when the state was "
                    "saved, so a resume would lose or repeat data. Restore the files and the tokeniser. "
                    "If a function is random, let it use the global generators, on one thread."
                )
            self._item = bisect.bisect(block.ends, self.offset) if self._by_token else self.offset
            self._held = block
            self._leave_if_finished()
            empty += 1
            if empty > self._most_empty and self._state.rule.on_exhausted == "repeat":
                raise nothing_to_repeat(self._state.name)
        return True

    def take_item(self) -> Any:
        assert self._held is not None
        items, ends, _ = self._held
        item, items[self._item] = items[self._item], None
        self.tokens += ends[self._item] - (ends[self._item - 1] if self._item else 0)
        self.samples += 1
        self.offset = self._item = self._item + 1
        self._leave_if_finished()
        return item

    def take_tokens(self, most: int) -> Tokens:
        assert self._held is not None
        start, end = self.offset, self._held.ends[self._item]
        self.offset = min(end, start + most)
        piece: Tokens = self._held.items[start : self.offset]
        self.tokens += len(piece)
        if self.offset == end:
            self.samples += 1
            self._item += 1
            self._leave_if_finished()
        return piece

    def _leave_if_finished(self) -> None:
        if self._held is not None and self._item == len(self._held.ends):
            self.block, self.offset, self.checksum, self._held = self.block + 1, 0, 0, None


class Stream:
    def __init__(
        self, sources: Sequence[SourceState], rank: int, fetcher: Fetcher, packer: Packer | None
    ) -> None:
        self._packer = packer
        self._readers = [
            _Reader(each, n, rank, fetcher, packer is not None) for n, each in enumerate(sources)
        ]
        ranks, cuts_tokens = len(sources[0].cursors), packer is not None and sources[0].rule.by == "tokens"
        weights = [each.rule.weight for each in sources]
        self._schedule = RowSchedule(weights, rank, ranks) if cuts_tokens and ranks > 1 else None
        self._tokens = sum(reader.tokens for reader in self._readers)
        self._length = 1 if packer is None else packer.length
        # Ranks that all began alike would all take from the same source at the same step.
        unit, phase = self._length if cuts_tokens else 1, (rank + 0.5) / ranks
        starts = [unit * ((phase + number * _GOLDEN_RATIO) % 1) for number in range(len(sources))]
        self._shares = Shares([each.rule for each in sources], starts)
        for number, reader in enumerate(self._readers):
            self._shares.update(number, reader.delivered)

    def record(self) -> Record:
        return [n for r in self._readers for n in (r.block, r.offset, r.checksum, r.samples, r.tokens)]

    def __iter__(self) -> Iterator[Any]:
        if self._packer is not None:
            yield from self._packer._cut(self._take_tokens)
            return
        while (number := self._choose()) is not None:
            item = self._readers[number].take_item()
            self._shares.update(number, self._readers[number].delivered)
            yield item

    def _take_tokens(self, most: int) -> Tokens | None:
        if (number := self._choose()) is None:
            return None
        piece = self._readers[number].take_tokens(most)
        self._shares.update(number, self._readers[number].delivered)
        self._tokens += len(piece)
        return piece

    def _choose(self) -> int | None:
        if self._schedule is not None:
            scheduled = self._schedule.source_of(self._tokens // self._length)
            if self._shares.is_open(scheduled):
                if self._readers[scheduled].load():
                    return scheduled
                self._shares.exhaust(scheduled)
        while (number := self._shares.next_source()) is not None and not self._readers[number].load():
            self._shares.exhaust(number)
        return number
