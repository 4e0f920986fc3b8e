"""Where every rank stood after each of the last steps, so that any rank can save for all without asking."""

from __future__ import annotations

import zlib
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dataloader2._state.blocks import BlockState, Cursor
from dataloader2._state.position import EpochState

# A trainer may save a step or two behind the last one that it took.
_KEPT_STEPS = 8


@dataclass(frozen=True)
class SourceProgress:
    """What all ranks together have delivered of one source in this epoch."""

    samples: int
    tokens: int  # 0 unless the pipeline packs or counts them
    passes: float
    dropped_samples: int = 0  # once the epoch has ended: what was read, and filled no row, batch or step
    dropped_tokens: int = 0


def progress_of(state: BlockState, taken: BlockState | None = None) -> dict[str, SourceProgress]:
    report = {}
    for source, end in zip(state, taken or state, strict=True):
        given, read = source.dealt_again(1, source.rule), end.dealt_again(1, end.rule)
        dropped = read.samples - given.samples, read.tokens - given.tokens
        report[source.name] = SourceProgress(given.samples, given.tokens, read.passes, *dropped)
    return report


class Ledger:
    """A table has a row for each rank, which holds that rank's `Record`."""

    def __init__(self, start: BlockState, loaded: EpochState) -> None:
        self._start, self._loaded = start, loaded
        active = [each.cursors for each in start if each.rule.weight]
        self.table: Any = np.array(active, np.int64).transpose(1, 0, 2).reshape(len(active[0]), -1)
        self._tables = deque([(loaded.steps, self.table)], _KEPT_STEPS)
        self._taken: Any = None

    @property
    def digest(self) -> int:
        """The same on ranks that have the same sources and position. Each may have a copy of the files."""
        alike = [replace(each, identity=each.identity._replace(stamps="")) for each in self._start]
        return zlib.crc32(ascii(alike).encode())

    def add_step(self, table: Any) -> None:
        self.table = table
        self._tables.append((self._tables[-1][0] + 1, table))

    def finish(self, taken: Any) -> None:
        self._taken = taken

    def state_at(self, steps: int) -> BlockState | None:
        if steps == self._loaded.steps:  # a job that took no step leaves the blocks dealt as they were
            return self._loaded.blocks
        return self._state(dict(self._tables)[steps])

    def progress(self) -> dict[str, SourceProgress]:
        return progress_of(self._state(self.table), None if self._taken is None else self._state(self._taken))

    def _state(self, table: Any) -> BlockState:
        cursors = table.reshape(len(table), -1, len(Cursor._fields)).transpose(1, 0, 2).tolist()
        active = [
            replace(source, cursors=tuple(map(Cursor._make, own)))
            for source, own in zip(self._start, cursors, strict=False)
        ]
        return (*active, *self._start[len(active) :])
