"""Run the user's loader in fresh processes, as it is or with changes, within the time limit."""

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from loaderproof._audit.data import ShowProgress
from loaderproof._audit.options import Options
from loaderproof._contract import Unsupported
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.controller.job import Job
from loaderproof._harness.errors import HostShort
from loaderproof._history import Breakdown
from loaderproof._history.events import Done, Phase, Started
from loaderproof._profile.timing import Step, timing_of
from loaderproof._remote.audit.program import Run
from loaderproof._remote.profile.program import (
    RELEASED,
    Changes,
    Described,
    Duplicated,
    Holding,
    ProfileProgram,
    Restarted,
    Steps,
    Unsampled,
)
from loaderproof_reports._formats.profile import Timing

# A whole profile has up to about twenty trials, and each also starts its processes.
_TRIALS_A_LIMIT = 30
# For reading the samples, writing the page and ending the processes.
_RESERVED_SHARE = 0.08
_MB = 1e6


@dataclass(frozen=True)
class Request:
    factory: str
    options: Options
    own_workers: bool
    step_seconds: float
    began: float
    max_seconds: float


@dataclass(frozen=True)
class Trial:
    described: Described
    steps: Sequence[Step]
    timing: Timing
    folder: Path
    duplicated: bool = False
    cut_short: bool = False


class TrialFailed(Exception):
    """The message says why there is no timing."""

    def __init__(self, message: str, breakdown: Breakdown | None = None) -> None:
        super().__init__(message)
        self.breakdown = breakdown


class OutOfTime(TrialFailed):
    pass


class Trials:
    def __init__(self, harness: Harness, request: Request, progress: ShowProgress) -> None:
        self._harness, self._request, self._progress = harness, request, progress
        self._ends = request.began + request.max_seconds * (1 - _RESERVED_SHARE)
        self._count, self._shortest = 0, math.inf

    def has_time_for(self, trials: int) -> bool:
        return time.monotonic() + trials * self._shortest < self._ends

    def run(self, title: str, changes: Changes, *, sampled: bool = False) -> Trial:
        """Raises TrialFailed."""
        request, options, began = self._request, self._request.options, time.monotonic()
        self._count += 1
        program = ProfileProgram(
            factory=request.factory,
            args=options.args,
            id=None,
            id_is_function=False,
            tokens=None,
            via=options.via,
            plan=Run(title=title, world_size=options.world_size, workers=options.workers),
            folder=self._harness.new_folder(),
            changes=changes,
            own_workers=request.own_workers,
            seed_offset=self._count - 1,
            step_seconds=request.step_seconds,
            seconds=request.max_seconds / _TRIALS_A_LIMIT,
            sampled=sampled,
        )
        try:
            with self._harness.start(program, self._count) as job:
                memory = self._watch(job)
        except (Unsupported, HostShort) as refusal:
            raise TrialFailed(str(refusal)) from None
        trial = _trial_of(job, memory)
        self._shortest = min(self._shortest, time.monotonic() - began)
        return trial

    def _watch(self, job: Job[ProfileProgram]) -> dict[str, float]:
        """The memory, if the trial got so far."""
        request, shown = self._request, 0.0

        def late() -> bool:
            nonlocal shown
            if (now := time.monotonic()) > shown + 0.25:
                shown, steps = now, sum(len(event.rows) for event in job.of(Steps))
                figures = f": step {steps:,}" if steps else ""
                self._progress(job.scenario.plan.title + figures, (now - request.began) / request.max_seconds)
            return now > self._ends

        memory: dict[str, float] = {}
        # The time limit ends a trial that hangs, unless the limit is far longer than any step.
        patience = job.scenario.patience + request.step_seconds + request.max_seconds / 2
        job.wait(lambda: job.of(Holding) or late(), patience)
        if job.of(Holding):
            memory = _memory(job)
            (job.scenario.folder / RELEASED).touch()
        if not job.wait(late, patience) and (breakdown := job.history().breakdown):
            raise TrialFailed(breakdown.message, breakdown)
        return memory


def _trial_of(job: Job[ProfileProgram], memory: dict[str, float]) -> Trial:
    if job.of(Unsampled):
        raise TrialFailed("its interpreter lacks the profiler; run `pip install pyinstrument` there")
    steps = [Step(int(epoch), asked, came) for event in job.of(Steps) for epoch, asked, came in event.rows]
    if not job.of(Described):
        raise OutOfTime(
            f"the time ran out {next((each.where for each in job.of(Phase)[::-1]), 'at the start')}"
        )
    described, restart = job.of(Described)[0], next((each.seconds for each in job.of(Restarted)), None)
    if (timing := timing_of(steps, described.workers or 0, described.length, restart)) is None:
        raise OutOfTime(
            f"the time ran out {f'after step {len(steps)}' if steps else 'before the first batch'}"
        )
    timing = timing.model_copy(update={"build": described.seconds, **memory})
    return Trial(
        described, steps, timing, job.scenario.folder, bool(job.of(Duplicated)), not job.all_ranks(Done)
    )


def _memory(job: Job[ProfileProgram]) -> dict[str, float]:
    ranks = {event.pid for event in job.of(Started)}
    processes, total, private = job.processes(), 0.0, [0.0]
    own = {process.pid for process in processes}
    with contextlib.suppress(psutil.Error):
        # The two that the ranks were forked from hold a part of the imports that a script would hold alone.
        processes += psutil.Process(min(ranks)).parents()[:2]
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found = process.memory_full_info()
            total += getattr(found, "pss", found.uss)
            private += [found.uss] * (process.pid in own - ranks)
    return {"memory_mb": total / _MB, "worker_mb": max(private) / _MB}
