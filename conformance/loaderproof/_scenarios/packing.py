"""A job that mixes three corpora, tokenises them and packs the tokens into rows."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from loaderproof._contract import Packing, Setup
from loaderproof._history.events import Event
from loaderproof._probes.documents import PADDING, WEIGHTS, Documents, Tokenize, tokens_of
from loaderproof._probes.touches import count_touches
from loaderproof._remote.rank import Misdelivery, Rank
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.resume import Cut, open_from, require_state, save_state, touch_log

LENGTH = 64
_END = object()


class Tokens(Event):
    """One step, without its padding."""

    runs: Sequence[Sequence[int]]  # the first token and the length of each stretch of consecutive ones


class Tokenized(Event):
    """The calls of the transform that the first step took."""

    documents: int


@dataclass(frozen=True)
class Segment:
    """What one job does."""

    states: tuple[Path, ...] | None = None
    steps: int | None = None
    """None: to the end."""
    saves: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Packed(Scenario):
    """Plays the `Segment` that is its run's input. `size` counts the documents of all corpora."""

    size: int = 1200
    batch_size: int | None = 2
    shuffle: bool = True
    epochs: int = 1
    counted: bool = False
    """Log every call of the transform."""

    @property
    def tokens(self) -> list[int]:
        return [token for document in range(self.size) for token in tokens_of(document)]

    def setup(self, rank: int, folder: Path, workdir: Path) -> Setup:
        corpora = tuple(Documents(range(n, self.size, len(WEIGHTS))) for n in range(len(WEIGHTS)))
        return replace(
            super().setup(rank, folder, workdir),
            source=Documents(range(self.size)),
            transform=Tokenize(touch_log(workdir) if self.counted else None),
            packing=Packing(corpora=corpora, weights=WEIGHTS, length=LENGTH),
        )

    def play(self, rank: Rank) -> None:
        segment: Segment = rank.run_spec.inputs
        if self.needs_group:
            rank.join_group()
        log = touch_log(rank.run_spec.workdir)
        before = count_touches(log)
        reader = open_from(rank, rank.setup, segment.states)
        if segment.saves:
            require_state(reader)
        with rank.calling("epoch", 0):
            batches = iter(reader.epoch(0))
        most = 8 * len(self.tokens) // LENGTH if segment.steps is None else segment.steps
        for step in range(1, most + 1):
            with rank.calling("next", 0):
                if (batch := next(batches, _END)) is _END:
                    break
                if step == most and segment.steps is None:
                    raise Misdelivery(f"an epoch of {self.size} documents had not ended after {step} steps")
                runs = _runs(batch, self.batch_size or 1)
            rank.record(Tokens(runs))
            if step == 1:
                rank.record(Tokenized(count_touches(log) - before))
            if step in segment.saves:
                save_state(rank, reader, Cut(0, step).file(rank.folder, rank.index), 0)


@dataclass(frozen=True, kw_only=True)
class PackedResize(Packed):
    resizes: str = "3"
    """The world size of each later job, joined by '+'."""


def _runs(batch: Any, batch_size: int) -> list[list[int]]:
    import numpy as np

    try:
        rows = np.asarray(batch["input_ids"], dtype=np.int64)
    except (TypeError, ValueError, LookupError):
        rows = np.empty(0, np.int64)
    if rows.ndim != 2 or not 0 < len(rows) <= batch_size or rows.shape[1] != LENGTH:
        raise Misdelivery(f"{reprlib.repr(batch)} has no input_ids of up to {batch_size} rows of {LENGTH}")
    tokens = rows[rows != PADDING]
    parts = np.split(tokens, np.flatnonzero(np.diff(tokens) != 1) + 1)
    return [[int(part[0]), len(part)] for part in parts if len(part)]
