"""Look at a live run and act on it. All that is seen goes into the run's history, for the checkers."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

import psutil

from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.controller.job import Job
from loaderproof._harness.controller.resources import ResourceMonitor, role
from loaderproof._harness.controller.tree import any_runnable, processor_seconds
from loaderproof._harness.controller.watchdog import dump_stacks
from loaderproof._history import History, events
from loaderproof._history.events import (
    Launched,
    Started,
)
from loaderproof._history.resources import Load, SegmentsLeft, Snapshot, Survivors
from loaderproof._probes.touches import count_touches, read_touches
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.moments import Paused, SegmentMapped, gate

S = TypeVar("S", bound=Scenario)

_SETTLE_SECONDS = 2.0
_LOOK_SECONDS = 0.02


class Observer(Generic[S]):
    def __init__(self, job: Job[S], monitor: ResourceMonitor, scale: float) -> None:
        self.job, self._monitor, self._scale = job, monitor, scale
        self._pauses = 0
        self._touches = job.run_spec.folder / "touches"

    @property
    def ranks(self) -> list[int]:
        return [event.pid for event in self.job.of(Started)]

    def workers(self) -> list[psutil.Process]:
        """The loader's own processes."""
        found = []
        for process in self.job.processes():
            with contextlib.suppress(psutil.Error):
                if role(process, self.ranks) == "worker":
                    found.append(process)
        return found

    def transforming(self) -> list[psutil.Process]:
        """The live processes, other than the ranks, that have run the transform."""
        pids = {touch.pid for touch in read_touches(self._touches)}
        return [process for process in self.workers() if process.pid in pids]

    def record(self, event: events.Event) -> None:
        events.append(self.job.run_spec.folder, event)
        self.job.read()

    def history(self) -> History[S]:
        """What has happened so far, with no wait for the run's end."""
        return History(self.job.scenario, self.job.promises, tuple(self.job.events))

    def paused(self, patience: float | None = None) -> bool:
        """Whether every rank came to its next pause."""
        self._pauses += self.job.scenario.ranks
        return self.job.wait(lambda: len(self.job.of(Paused)) >= self._pauses, patience)

    def release(self) -> None:
        for rank in range(self.job.scenario.ranks):
            with gate(self.job.run_spec.folder, rank).open("r+b", buffering=0) as waiting:
                waiting.write(b".")

    def settle(self, looks: int = 3) -> None:
        """Give the loader time to fill its queues. One that never rests is not waited for."""
        deadline, quiet = time.monotonic() + _SETTLE_SECONDS * self._scale, 0
        while quiet < looks and time.monotonic() < deadline:
            touches = count_touches(self._touches)
            time.sleep(_LOOK_SECONDS)
            busy = (
                self.job.read()
                or count_touches(self._touches) != touches
                or any_runnable(self.job.processes())
            )
            quiet = 0 if busy else quiet + 1

    def signal(self, number: int, *, group: bool = False) -> None:
        """Signal the ranks alone or, as a terminal does, their whole process group."""
        with contextlib.suppress(ProcessLookupError):
            if group:
                os.killpg(self.job.of(Launched)[0].group, number)
            else:
                for pid in self.ranks:
                    os.kill(pid, number)

    def look(self) -> Snapshot:
        self._monitor.claim([event.inode for event in self.job.of(SegmentMapped)])
        return self._monitor.snapshot(self.job.processes(), self.ranks)

    def eventually(self, condition: Callable[[], object]) -> bool:
        """Whether `condition` came true before the wait would count as a hang."""
        watchdog = self.job.watchdog(self.job.scenario.patience)
        while not condition():
            if watchdog.expired():
                return False
            time.sleep(_LOOK_SECONDS)
        return True

    def await_departure(self) -> bool:
        """Whether the loader's processes went. Those that stay are recorded, with their stacks."""
        if self.eventually(lambda: not self.workers()) or not (left := self.workers()):
            return True
        stacks = dump_stacks(
            left, self.job.run_spec.stacks, dict.fromkeys((p.pid for p in left), "left behind")
        )
        self.record(Survivors([process.pid for process in left], stacks))
        return False

    def await_unlinking(self) -> None:
        """After the ranks' exit, record the shared memory that is left once no helper can remove it."""
        self.eventually(lambda: not self.look().named or not self.job.processes())
        self.record(SegmentsLeft(self.look().named))

    def measure_load(self, seconds: float) -> float:
        """The cores that the run's processes use over a while."""
        processes = self.job.processes()
        before, started = processor_seconds(processes), time.monotonic()
        time.sleep(seconds)
        used = {pid: now - before[pid] for pid, now in processor_seconds(processes).items() if pid in before}
        cores = sum(used.values()) / (time.monotonic() - started)
        self.record(Load(cores, {str(pid): round(each, 3) for pid, each in used.items()}))
        return cores


@contextmanager
def observing(harness: Harness, scenario: S, repeat: int = 0) -> Iterator[Observer[S]]:
    """A live run, whose shared memory is removed afterwards if the loader leaves any."""
    monitor = ResourceMonitor()
    try:
        with harness.start(scenario, repeat) as job:
            observer = Observer(job, monitor, harness.timeout_scale)
            try:
                yield observer
            finally:
                job.read()
                observer.look()
    finally:
        for path in monitor.segments():
            with contextlib.suppress(OSError):
                Path(path).unlink()
