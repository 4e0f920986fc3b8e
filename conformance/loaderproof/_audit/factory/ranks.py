"""Start the ranks of one run, and watch them until all have finished or one has not."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from loaderproof._audit.inside.part import Part, Playing
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.controller.job import Job, describe_exception
from loaderproof._harness.controller.server import last_lines
from loaderproof._harness.controller.watchdog import Watchdog, dump_stacks
from loaderproof._harness.environments import resolve_target
from loaderproof._harness.errors import HarnessError
from loaderproof._history import Breakdown, Event
from loaderproof._util.errors import UsageError
from loaderproof_reports._text import ending

# Real data may lie on a slow disk or across a network.
_PATIENCE = 30.0
# One rank's death breaks the others' collectives, and they may say so first.
_ECHO_SECONDS = 0.2
_ENDINGS = ("done", "unsupported", "raised", "harness-error", "job-exit", "over")


@contextlib.contextmanager
def servers(via: str | None, python: str | None, paths: Sequence[str] = ()) -> Iterator[list[Harness]]:
    """Ranks that are forked from one server hash strings alike, and those of torchrun do not.

    So there are two, or an order that comes from a set would look the same on every rank.
    """
    spec = f"loaderproof._audit.inside.hosts:{via.capitalize() if via else 'Host'}"
    if python is not None and shutil.which(os.path.expanduser(python)) is None:
        raise UsageError(f"There is no interpreter {python!r}; write --python /path/to/bin/python.")
    target = resolve_target(f"{spec}@{python}" if python else spec, paths=paths)
    targets = [target, target]
    if (fixed := os.environ.get("PYTHONHASHSEED", "")).isdecimal():
        targets = [replace(target, env={**target.env, "PYTHONHASHSEED": fixed})]

    def close(started: Future[Harness]) -> None:
        if started.exception() is None:
            started.result().close()

    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        starting = [pool.submit(Harness, each) for each in targets]
        for started in starting:
            stack.callback(close, started)
        yield [started.result() for started in starting]


class Ranks:
    """Live as long as the `with` block."""

    def __init__(self, harnesses: Sequence[Harness], parts: Sequence[Part], number: int) -> None:
        self._harnesses, self._parts, self._number = harnesses, parts, number
        self._stack = contextlib.ExitStack()
        self._jobs: list[Job[Playing]] = []

    def __enter__(self) -> "Ranks":
        with contextlib.ExitStack() as stack:
            for part in self._parts:
                harness = self._harnesses[(part.rank + self._number) % len(self._harnesses)]
                # Each rank of each run begins with global generators of its own.
                repeat = self._number * 1000 + part.rank
                self._jobs.append(stack.enter_context(harness.start(Playing(), repeat, inputs=part)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def of(self, kind: str) -> list[Event]:
        return [{**event, "rank": rank} for rank, job in enumerate(self._jobs) for event in job.of(kind)]

    def watch(self, show: Callable[[list[Event]], None]) -> Breakdown | None:
        """`show` is given each rank's latest progress. Raises UsageError or HarnessError."""
        patience = _PATIENCE * self._parts[0].options.timeout_scale
        watchdog = Watchdog(patience, lambda: [process for job in self._jobs for process in job.processes()])
        while True:
            if [job for job in self._jobs if job.read()]:
                watchdog.progress()
                show([job.of("progress")[-1] for job in self._jobs if job.of("progress")])
            ended = [job for job in self._jobs if any(map(job.of, _ENDINGS))]
            if any(not job.of("done") for job in ended):
                return self._trouble()
            if len(ended) == len(self._jobs):
                return None
            if watchdog.expired():
                return self._hang(watchdog.silence)
            time.sleep(0.01 if watchdog.silence < 0.1 else 0.05)

    def _trouble(self) -> Breakdown:
        if not self.of("unsupported"):  # which is never an echo
            time.sleep(_ECHO_SECONDS)
            for job in self._jobs:
                job.read()
        if refusals := self.of("unsupported"):
            raise UsageError(refusals[0]["reason"])
        for rank, job in enumerate(self._jobs):
            if job.of("job-exit") and not (job.of("raised") or job.of("harness-error")):
                during, epoch = self._phase(job)
                message = f"rank {rank} {ending(job.of('job-exit')[0]['code'])} in {during}"
                return Breakdown("died", message, epoch, {"output": last_lines(job.run_spec.output)})
        if raised := self.of("raised"):
            first = min(raised, key=lambda event: event["time"])
            during = first["during"] if first["epoch"] is None else f"epoch {first['epoch']}"
            return describe_exception({**first, "during": during}, len(self._jobs))
        causes = [event["traceback"] for event in self.of("harness-error")]
        raise HarnessError(causes[0] if causes else "a rank ended without a word")

    def _hang(self, silence: float) -> Breakdown:
        waiting = {rank: job for rank, job in enumerate(self._jobs) if not job.of("done")}
        phases = {rank: self._phase(job) for rank, job in waiting.items()}
        # The others may only be waiting for the one that is furthest behind.
        rank = min(phases, key=lambda rank: -1 if (epoch := phases[rank][1]) is None else epoch)
        stacks = [
            dump_stacks(
                job.processes(), job.run_spec.stacks, {e["pid"]: f"rank {at}" for e in job.of("started")}
            )
            for at, job in waiting.items()
        ]
        evidence = {"stacks": "\n".join(stacks), "output": last_lines(waiting[rank].run_spec.output)}
        message = f"rank {rank} hung in {phases[rank][0]}, with no progress for {silence:.0f} s"
        return Breakdown("hung", message, phases[rank][1], evidence)

    @staticmethod
    def _phase(job: Job[Playing]) -> tuple[str, int | None]:
        if not job.of("phase"):
            return "the start of its process group", None
        last = job.of("phase")[-1]
        return last["during"] if last["epoch"] is None else f"epoch {last['epoch']}", last["epoch"]
