"""Hand a loader's state from job to job. The states stay in files: this process never unpickles one."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from loaderproof._checkers.resume import Resumption, View, committed, ids, stream
from loaderproof._contract import Unsupported
from loaderproof._harness.controller.harness import BrokeDown, Harness
from loaderproof._harness.controller.job import describe_exception
from loaderproof._harness.errors import NotRun
from loaderproof._history import Breakdown, History
from loaderproof._probes.touches import count_touches, read_touches
from loaderproof._scenarios.restarts import Restarts
from loaderproof._scenarios.resume import Course, Cut, Resume, Unsaved, touch_log
from loaderproof._suite.comparing import assume_delivered
from loaderproof_reports._text import count

# A race may well come out alike twice, so it takes this many runs to call a loader repeatable.
_WITNESSES = 3
_MAY_BE_COLLECTIVE = (
    "; if its ranks must take the state together, the adapter needs Promises.collective_state"
)


@dataclass(frozen=True)
class JobResult:
    history: History[Resume]
    folder: Path
    transformed: Sequence[int]


@dataclass(frozen=True)
class Stage:
    """One resumed job. It reads to the end unless it saves at `until` for the next."""

    scenario: Resume
    until: Cut | None = None


@dataclass
class _Memory:
    runs: dict[tuple[Resume, Course, int], JobResult] = field(default_factory=dict)
    workdirs: dict[int, Path] = field(default_factory=dict)
    """By the data's size: as in real use, the data is written once for all jobs and world sizes."""


class ResumeDriver:
    """The runs that start from one scenario. Every case that needs one of them shares it."""

    def __init__(self, harness: Harness, scenario: Resume, **changes: Any) -> None:
        self.harness, self.case = harness, scenario
        self.scenario = scenario.plain(**changes)
        self._only = scenario.sequence[0].cut if isinstance(scenario, Restarts) else None
        self._memory: _Memory = harness.memo.setdefault((ResumeDriver, self.scenario), _Memory())

    def unsaved(self, repeat: int = 1) -> History[Resume]:
        """An uninterrupted run whose state is never taken."""
        history = self._run(self.scenario, Course(), repeat).history
        if history.breakdown:
            raise NotRun(
                f"the loader breaks down even when it is not interrupted: {history.breakdown.message}"
            )
        return history

    def saved(self, repeat: int = 0) -> History[Resume]:
        """An uninterrupted run whose state is taken at every point. Raises Unsupported if it has none."""
        history = self._saving(repeat).history
        if history.breakdown:
            breakdown = history.breakdown
            if _uneven(self.unsaved()) and not history.promises.collective_state:
                breakdown = replace(breakdown, message=breakdown.message + _MAY_BE_COLLECTIVE)
            raise self.broken(f"with its state taken {self._only or 'at every step'}", breakdown)
        assume_delivered(history)
        return history

    def repeats(self, history: History[Resume], view: View = ids) -> bool:
        """Whether further runs give the stream of `history`."""
        wanted = stream(history.epochs, view)
        return all(stream(self.unsaved(2 + run).epochs, view) == wanted for run in range(_WITNESSES))

    def steps(self, epoch: int) -> int:
        """The steps that every rank takes."""
        return min(len(each.steps) for each in self.saved().by_epoch()[epoch])

    def mid_cuts(self) -> list[Cut]:
        """Points inside the first two epochs: the telling ones first, then a fixed choice of the rest."""
        every = [Cut(epoch, step) for epoch in (0, 1) for step in range(1, self.steps(epoch))]
        middle, last = self.steps(1) // 2, self.steps(1) - 1
        telling = [Cut(1, middle), Cut(0, 1), Cut(1, middle + 1), Cut(1, last)]
        if not every:
            raise NotRun("an epoch has too few steps to be cut in the middle")
        ranked = dict.fromkeys([*telling, *random.Random(0).sample(every, len(every))])
        return [cut for cut in ranked if cut in every][: self.scenario.cuts]

    def resume(self, cut: Cut, stages: Sequence[Stage] = (), repeat: int = 0) -> tuple[Resumption, JobResult]:
        """Resume `saved` from `cut`, job after job. Also gives the last run, which may have broken down."""
        saved, run = self.saved(), self._saving(0)
        attempts = [committed(saved.epochs, cut.epoch, cut.steps)]
        how = first = f"resumed{_change(self.scenario, stages)} from a state taken {cut}"
        for number, stage in enumerate(stages or [Stage(self.scenario)]):
            states = self._states(run, cut)
            if number:
                change = _change(run.history.scenario, stages[number:])
                how = f"{first}, then saved and resumed {count(number, 'more time')}{change}"
            course = Course(states=states, first_epoch=self.first_epoch(cut), until=stage.until)
            run = self._run(stage.scenario, course, 10 * (1 + repeat) + number)
            attempts.append(run.history.epochs)
            if run.history.breakdown or stage.until is None or not _reached(run, stage.until):
                break
            cut = stage.until
        return Resumption(self.scenario, attempts, how), run

    def first_epoch(self, cut: Cut) -> int:
        """The number of the epoch that a loader resumed from `cut` opens first."""
        promises = self.saved().promises
        edges: dict[object, str] = {"last": promises.resume_after_last_step, "end": promises.resume_after_end}
        return cut.epoch + (edges.get(cut.at) == "next")

    def broken(self, how: str, breakdown: Breakdown) -> BrokeDown:
        return BrokeDown(self.case, replace(breakdown, message=f"{how}, {breakdown.message}"))

    def _saving(self, repeat: int) -> JobResult:
        course = replace(self._saving_course(), before_first_step=not self._early_breakdown())
        return self._run(self.scenario, course, repeat)

    def _saving_course(self) -> Course:
        course = Course(save_everywhere=True, only=self._only)
        if self.scenario.ranks > 1 and self.harness.promises(self.scenario).collective_state:
            return replace(course, last_steps=tuple(map(min, _steps(self.unsaved()))))
        return course

    def _early_breakdown(self) -> Breakdown | None:
        """A hang in saving before an epoch's first step, which fails only the cases that need that state."""
        found = self._run(self.scenario, self._saving_course(), 0).history.breakdown
        return found if found and Cut(found.epoch or 0, 0).asking in found.message else None

    def _states(self, run: JobResult, cut: Cut) -> tuple[Path, ...]:
        history = run.history
        cuts = [cut] * history.scenario.ranks
        if cut.at == "last":
            cuts = [Cut(cut.epoch, len(each.steps)) for each in history.by_epoch()[cut.epoch]]
            if history.promises.collective_state and len(set(cuts)) > 1:
                raise Unsupported("the ranks take the state together, and have no last step in common")
        files = tuple(each.file(run.folder, rank) for rank, each in enumerate(cuts))
        for event in history.of(Unsaved):
            if run.folder / event.file in files:
                if event.type == "Unsupported":
                    raise Unsupported(event.message)
                raise self.broken(f"asked for its state {cut}", describe_exception(event, len(files)))
        if not all(file.exists() for file in files):
            if cut.at == 0 and (breakdown := self._early_breakdown()):
                raise BrokeDown(self.case, breakdown)
            raise NotRun(f"the epoch was over before the state could be taken {cut}")
        return files

    def _run(self, scenario: Resume, course: Course, repeat: int) -> JobResult:
        runs, workdirs = self._memory.runs, self._memory.workdirs
        if (key := (scenario, course, repeat)) not in runs:
            workdir = workdirs.get(scenario.size)
            earlier = count_touches(touch_log(workdir)) if workdir else 0
            with self.harness.start(scenario, repeat, inputs=course, workdir=workdir) as job:
                history = job.history()
            workdirs[scenario.size] = job.run_spec.workdir
            transformed = [touch.id for touch in read_touches(touch_log(job.run_spec.workdir))[earlier:]]
            runs[key] = JobResult(history, job.run_spec.folder, transformed)
        return runs[key]


def _steps(history: History[Resume]) -> list[list[int]]:
    """For each epoch, the steps that each rank took."""
    return [[len(each.steps) for each in ranks] for ranks in history.by_epoch().values()]


def _uneven(history: History[Resume]) -> bool:
    return any(len(set(ranks)) > 1 for ranks in _steps(history))


def _reached(run: JobResult, cut: Cut) -> bool:
    """A job whose epoch ends too soon never comes to its cut, and is checked on what it delivered."""
    unsaved = {event.file for event in run.history.of(Unsaved)}
    files = (cut.file(run.folder, rank) for rank in range(run.history.scenario.ranks))
    return all(file.exists() or file.name in unsaved for file in files)


def _change(old: Resume, stages: Sequence[Stage]) -> str:
    """As in " with 3 ranks instead of 2"."""
    new = stages[0].scenario if stages else old
    changes = [
        f"{count(getattr(new, name), noun)} instead of {getattr(old, name)}"
        for name, noun in (("ranks", "rank"), ("workers", "worker"), ("size", "sample"))
        if getattr(new, name) != getattr(old, name)
    ]
    changes += ["another seed"] if new.seed != old.seed else []
    return f" with {' and '.join(changes)}" if changes else ""
