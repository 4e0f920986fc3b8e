"""Benchmark runs, kept apart by machine and settings, and arranged by workload."""

import gc
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from loaderproof_reports._analysis.current import RecentVersions
from loaderproof_reports._analysis.speed import Speed, Task, speeds_of
from loaderproof_reports._formats.benchmarks import ACCEPTABLE_WAIT, STEP_WAIT, BenchmarkResult
from loaderproof_reports._formats.inputs import Listed
from loaderproof_reports._text import count


class TrendPoint(NamedTuple):
    run: str
    started: datetime
    series: str
    implementation: str
    version: str
    variant: str
    task: Task
    workers: int
    samples_per_second: float
    to_baseline: float | None


@dataclass(frozen=True)
class Panel:
    """All that was measured of one task. `workers` is the count at which loaders are set side by side."""

    task: Task
    title: str
    workers: int
    speeds: list[Speed]

    @property
    def caption(self) -> str:
        return f"{self.title}, {count(self.workers, 'worker')}"

    @property
    def loaders(self) -> list[Speed]:
        return [speed for speed in self.speeds if speed.measurement.variant != "ceiling"]

    @property
    def side_by_side(self) -> list[Speed]:
        return [speed for speed in self.loaders if speed.measurement.workers == self.workers]

    def enough_workers(self, of: Speed) -> int | None:
        """The fewest workers with which that loader kept the training step's wait acceptable."""
        counts = [
            speed.measurement.workers
            for speed in self.loaders
            if (speed.implementation, speed.measurement.variant)
            == (of.implementation, of.measurement.variant)
            and (wait := speed.estimate(STEP_WAIT))
            and wait.median < ACCEPTABLE_WAIT
        ]
        return min(counts, default=None)


@dataclass
class Testbed:
    """One machine with one set of settings: the newest measurement of each case, and the trend of all."""

    newest: BenchmarkResult
    runs: int = 0
    speeds: list[Speed] = field(default_factory=list)
    trend: list[TrendPoint] = field(default_factory=list)
    label: str = ""
    workloads: dict[str, str] = field(default_factory=dict)
    """The description of each workload, from the newest run that has it."""

    @cached_property
    def panels(self) -> list[Panel]:
        tasks: dict[Task, list[Speed]] = {}
        for speed in sorted(self.speeds, key=_fastest_first):
            tasks.setdefault(speed.task, []).append(speed)
        batch_sizes = Counter(task._replace(batch_size=None) for task in tasks)
        return [
            Panel(
                task,
                task.title(with_batch=batch_sizes[task._replace(batch_size=None)] > 1),
                self._common_workers(tasks[task]),
                tasks[task],
            )
            for task in dict.fromkeys(speed.task for speed in self.speeds)
        ]

    def _common_workers(self, speeds: list[Speed]) -> int:
        """The count that most loaders ran with; among equals, the largest that the cores can hold."""
        counts = Counter(s.measurement.workers for s in speeds if s.measurement.variant != "ceiling")
        room = max(1, self.newest.machine.cores // speeds[0].task.world_size)
        return max(counts, key=lambda n: (counts[n], 0 < n <= room, -abs(room - n), n), default=0)


def _fastest_first(speed: Speed) -> float:
    return -(speed.median() or 0)


def group_by_testbed(listings: list[Listed[BenchmarkResult]], *, every_run: bool = False) -> list[Testbed]:
    """The first gives a report's headline: the newest that measured throughput in the usual way."""
    grouped: dict[tuple[str, str], list[Listed[BenchmarkResult]]] = {}
    for listed in listings:
        grouped.setdefault(listed.head.conditions, []).append(listed)
    with _collector_paused():
        testbeds = [_gather(runs, every_run) for runs in grouped.values()]
    for testbed in testbeds:
        machine, settings = testbed.newest.machine.id, testbed.newest.settings
        siblings = [other.newest.settings for other in testbeds if other.newest.machine.id == machine]
        distinct = [
            key if value is True else f"{key}={value}"
            for key, value in settings.items()
            if value is True or (value is not False and any(s.get(key) != value for s in siblings))
        ]
        testbed.label = ", ".join([machine, *distinct])
    return sorted(testbeds, key=_least_typical_last)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A year of runs makes millions of lists and no cycle, so looking for one is time lost."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _least_typical_last(testbed: Testbed) -> tuple[bool, bool, bool]:
    settings = testbed.newest.settings
    return not testbed.trend, bool(settings.get("resume")), bool(settings.get("quick"))


def _gather(runs: list[Listed[BenchmarkResult]], every_run: bool) -> Testbed:
    testbed = Testbed(runs[0].read(), len(runs))
    recent, shown = RecentVersions(), dict[Hashable, Speed]()
    for listed in runs:
        result = testbed.newest if listed is runs[0] else listed.read()
        testbed.workloads = result.workloads | testbed.workloads
        for speed in speeds_of(result):
            m = speed.measurement
            case = (m.implementation, m.version, m.variant, speed.task, m.workers)
            if every_run:
                shown[listed.path, case] = speed
            elif (case not in shown or shown[case].measurement.status == "not_run") and recent.admit(
                m.implementation, m.version, speed.started
            ):
                shown[case] = speed
            if (rate := speed.median()) is not None:
                point = TrendPoint(speed.run, speed.started, speed.series, *case, rate, speed.to_baseline())
                testbed.trend.append(point)
    testbed.speeds = list(shown.values())
    return testbed
