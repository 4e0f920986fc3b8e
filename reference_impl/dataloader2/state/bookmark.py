"""A loader's place across epochs: seeding, loading, moving on, and writing it down."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace

from dataloader2.error import StateError
from dataloader2.random import draw_seed
from dataloader2.state.fingerprint import Fingerprint
from dataloader2.state.progress import Progress
from dataloader2.state.saved import Writer

# Turns the progress of a job's old ranks into this rank's. It may have to wait for a process group.
Fit = Callable[[list[Progress]], Progress]

_RESHAPED = "an init or reset function changes how the graph shards or batches"


class Bookmark:
    def __init__(self) -> None:
        self.progress = Progress()  # as it was when the current epoch opened
        self.loaded: list[Progress] = []  # what the next epoch goes on from, if anything
        self.moved = True  # whether the epoch that is open is no longer the one to give
        self.least_epoch = 0  # the next epoch to open is at least this one
        self._begun = False
        self._writer: Writer | None = None
        self._written: tuple[bool, bool] | None = None

    def seed(self, seed: int) -> None:
        self._change(self.progress)
        if self.loaded and seed == self.loaded[0].seed:
            return  # a script that seeds after it restores repeats a call that the state reflects
        if any(each.under_way or each.finished for each in self.loaded):
            self.loaded = [replace(each, next_seed=seed) for each in self.loaded]
            return
        self.loaded = []
        self._change(replace(self.progress, next_seed=seed) if self._begun else Progress(seed, seeded=True))

    def load(self, saved: list[Progress]) -> None:
        self._change(self.progress)
        self.loaded, self.least_epoch = saved if saved[0].seed is not None else [], 0

    def rewind(self) -> None:
        self.load([(self.loaded[0] if self.loaded else self.progress).restarted()])

    def upcoming(self, fit: Fit) -> Progress:
        """Where the next epoch starts."""
        progress = self._following(fit)
        if progress.epoch < self.least_epoch:
            return fit([replace(progress.next_epoch(), epoch=self.least_epoch)])
        return progress

    def _following(self, fit: Fit) -> Progress:
        if self.loaded:
            return fit(self.loaded)
        progress = self.progress.next_epoch() if self._begun else self.progress
        if not self._begun and not progress.seeded:
            drawn = draw_seed(advance=True)
            progress = replace(progress, seed=drawn if progress.seed is None else progress.seed)
        return fit([progress])

    def begin(self, progress: Progress) -> None:
        self._change(progress)
        self.loaded, self.moved, self._begun, self.least_epoch = [], False, True, 0

    def text(self, graph: Fingerprint, fit: Fit, steps: int, finished: bool, as_planned: bool) -> str:
        if self.loaded:
            progress = self.loaded[0]
            with contextlib.suppress(RuntimeError, StateError):  # the first `iter` will report it
                progress = fit(self.loaded)
            return Writer(progress, graph).text(progress.steps)
        if self._writer is None or self._written != (finished, as_planned):
            if self.progress.seed is None:  # pinned now, so that the state and this loader agree
                self.progress = replace(self.progress, seed=draw_seed(advance=False))
            replay = self.progress.replay if as_planned else _RESHAPED
            self._writer = Writer(replace(self.progress, finished=finished, replay=replay), graph)
            self._written = finished, as_planned
        return self._writer.text(steps)

    def _change(self, progress: Progress) -> None:
        self.progress, self.moved, self._writer = progress, True, None
