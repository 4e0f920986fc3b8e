"""The runs that save a loader's state and restore it in new processes."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from loaderproof._audit.checkers.resumes import judge
from loaderproof._audit.checkers.samples import Samples
from loaderproof._audit.data import AuditData, Epoch, Point, Resumed
from loaderproof._history import Breakdown
from loaderproof._remote.audit.program import Run, Save

Make = Callable[[Run], tuple[list[Epoch], Breakdown | None]]


class ResumeRuns:
    def __init__(self, data: AuditData, usual: Run, make: Make, new_folder: Callable[[], Path]) -> None:
        self._data, self._usual, self._make, self._new_folder = data, usual, make, new_folder

    def perform(self, takes_workers: bool) -> None:
        data, usual = self._data, self._usual
        first, second = (min(each.steps for each in epoch.ranks) for epoch in data.runs[0][:2])
        if min(first, second) < 2:
            data.omitted["CKPT-01"] = "an epoch has too few steps to stop in the middle of it"
            return
        ends = data.runs[0][0].whole
        # An odd step and an even one, since workers take turns.
        middle = self._save(0, min(first // 3 | 1, first - 1))
        later = self._save(1, min(max(second // 4 * 2, 2), second - 1))
        last, end = self._save(0, first), self._save(0, None)
        saves = (middle, later, last, end) if ends else (middle,)
        run = replace(usual, title="saving states", epochs=3 if ends else 1, saves=saves)
        data.uninterrupted, breakdown = self._make(run)
        if breakdown is not None:
            data.omitted["CKPT-01"] = f"the run that saves and pickles the state failed ({breakdown.message})"
            return
        assert middle.step is not None
        further = max((first - middle.step) // 3, 1)
        again = self._save(0, further)
        right = self._resume("mid-epoch", middle, saves=(again,))
        if ends:
            self._resume("epoch-end", end)
            if all(each.steps == first for each in data.uninterrupted[0].ranks):
                self._resume("last-step", last)
        if not right:
            data.omitted["CKPT-03"] = data.omitted["ELASTIC-03"] = "a plain resume must be right first"
            return
        if ends:
            self._resume("later-epoch", later)
        if middle.step + further < first:
            self._resume("twice", again, middle.step)
        if data.options.fixed_size:
            return
        if takes_workers and usual.workers:
            self._resume("workers", middle, workers=usual.workers - 1 or 2)
        if (shards := usual.world_size // data.options.replicas) > 1:
            self._resume("ranks", middle, world_size=(shards // 2) * data.options.replicas, nodes=1)

    def _save(self, epoch: int, step: int | None) -> Save:
        return Save(epoch, step, self._new_folder())

    def _resume(self, point: Point, save: Save, earlier_step: int = 0, **changes: object) -> bool:
        """Whether it was right."""
        files = tuple(save.file(rank) for rank in range(self._usual.world_size))
        if not all(file.exists() for file in files):
            return False
        first = save.epoch + (save.step is None)
        goes_on = point in ("mid-epoch", "later-epoch", "last-step") and len(self._data.uninterrupted) > 1
        run = replace(
            self._usual, title=f"resume ({point})", load=files, first_epoch=first, epochs=first + 1 + goes_on
        )
        run = replace(run, **changes)  # type: ignore[arg-type]
        step = None if save.step is None else earlier_step + save.step

        def attempt(run: Run) -> Resumed:
            epochs, breakdown = self._make(run)
            return Resumed(
                point=point,
                epoch=save.epoch,
                step=step,
                epochs=epochs,
                breakdown=breakdown,
                earlier_step=earlier_step,
            )

        resumed = attempt(run)
        wrong = judge(Samples(self._data), resumed).failed
        if wrong and resumed.breakdown is None and self._data.traits.set_epoch:
            if point == "last-step":
                resumed = replace(resumed, retried=attempt(replace(run, first_epoch=first + 1)))
            elif point == "mid-epoch":
                resumed = replace(resumed, retried=attempt(replace(run, sets_loaded_epoch=False, saves=())))
        self._data.resumes.append(resumed)
        return not wrong
