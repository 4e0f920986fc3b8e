"""From raw rounds to estimates, each beside the baseline and the ceiling of its own run."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import median
from typing import NamedTuple

from loaderproof_reports._formats.benchmarks import BASELINE, SAMPLES_PER_SECOND, BenchmarkResult, Measurement
from loaderproof_reports._formats.conformance import Implementation

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    median: float
    low: float
    high: float


def estimate(values: Sequence[float]) -> Estimate:
    """The median and its order-statistic interval, which assumes nothing of the noise's shape.

    Five rounds or fewer cannot reach the confidence; the interval is then their range.
    """
    ordered, count = sorted(values), len(values)
    trimmed, ways, tail = 0, count, 1 + count
    while tail / 2**count <= (1 - CONFIDENCE) / 2:
        trimmed += 1
        ways = ways * (count - trimmed) // (trimmed + 1)
        tail += ways
    return Estimate(median(ordered), ordered[trimmed], ordered[-1 - trimmed])


class Task(NamedTuple):
    """A workload with its world size, batch size and device: a configuration without the worker count."""

    workload: str
    world_size: int
    batch_size: int | None
    device: str

    @classmethod
    def of(cls, measurement: Measurement) -> "Task":
        return cls(measurement.workload, measurement.world_size, measurement.batch_size, measurement.device)

    def title(self, *, with_batch: bool = True) -> str:
        ranks = f"{self.world_size} ranks" if self.world_size > 1 else ""
        batch = f"batches of {self.batch_size}" if self.batch_size and with_batch else ""
        return ", ".join(
            filter(None, [self.workload, ranks, batch, "" if self.device == "cpu" else self.device])
        )


def rounds_of(measurement: Measurement | None, metric: str) -> list[float]:
    return measurement.rounds.get(metric, []) if measurement and measurement.status == "ok" else []


@dataclass(frozen=True)
class Speed:
    run: str
    started: datetime
    measurement: Measurement
    task: Task
    baseline: Measurement | None
    ceiling: Measurement | None
    series: str
    """The name that follows a loader from run to run: with its version only where a run has several."""
    tuned_baseline: Measurement | None = None
    """The faster of the baseline's default and tuned rows."""

    @property
    def implementation(self) -> Implementation:
        return Implementation(name=self.measurement.implementation, version=self.measurement.version)

    @property
    def is_baseline(self) -> bool:
        return self.measurement is self.baseline

    def estimate(self, metric: str = SAMPLES_PER_SECOND) -> Estimate | None:
        values = rounds_of(self.measurement, metric)
        return estimate(values) if values else None

    def median(self, metric: str = SAMPLES_PER_SECOND) -> float | None:
        values = rounds_of(self.measurement, metric)
        return median(values) if values else None

    def to_baseline(self, metric: str = SAMPLES_PER_SECOND) -> float | None:
        return self._ratio(self.baseline, metric)

    def to_tuned_baseline(self, metric: str = SAMPLES_PER_SECOND) -> float | None:
        return self._ratio(self.tuned_baseline, metric)

    def to_ceiling(self, metric: str = SAMPLES_PER_SECOND) -> float | None:
        return self._ratio(self.ceiling, metric)

    def _ratio(self, other: Measurement | None, metric: str) -> float | None:
        own, theirs = rounds_of(self.measurement, metric), rounds_of(other, metric)
        if not own or not theirs or not (divisor := median(theirs)):
            return None
        return ratio if math.isfinite(ratio := median(own) / divisor) else None


def speeds_of(result: BenchmarkResult) -> list[Speed]:
    measured = [(Task.of(measurement), measurement) for measurement in result.measurements]
    baselines: dict[tuple[Task, int, str], Measurement] = {}
    ceilings: dict[tuple[Task, int | None], Measurement] = {}
    for task, m in measured:
        if m.variant == "ceiling":
            ceilings[task, m.workers] = ceilings[task, None] = m
        elif m.implementation == BASELINE:
            baselines.setdefault((task, m.workers, m.variant), m)
    versions = Counter(name for name, _ in {(m.implementation, m.version) for _, m in measured if m.version})
    return [
        Speed(
            result.run,
            result.started,
            m,
            task,
            baselines.get((task, m.workers, "default")),
            ceilings.get((task, m.workers)) or ceilings.get((task, None)),
            f"{m.implementation} {m.version}" if versions[m.implementation] > 1 else m.implementation,
            max((baselines.get((task, m.workers, each)) for each in ("default", "tuned")), key=_rate),
        )
        for task, m in measured
    ]


def _rate(measurement: Measurement | None) -> float:
    return median(rounds_of(measurement, SAMPLES_PER_SECOND) or [0])


def fastest_rows(speeds: Iterable[Speed]) -> list[Speed]:
    """Each loader at its best: for every task and worker count, the faster of its default and tuned rows.

    Their `to_tuned_baseline` is the ratio of tuned against tuned.
    """
    best: dict[tuple[Implementation, Task, int], Speed] = {}
    for speed in sorted(speeds, key=lambda speed: -_rate(speed.measurement)):
        if speed.measurement.variant != "ceiling" and speed.median() is not None:
            best.setdefault((speed.implementation, speed.task, speed.measurement.workers), speed)
    return list(best.values())
