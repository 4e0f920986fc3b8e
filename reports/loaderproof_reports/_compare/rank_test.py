"""The values that two runs are compared by, and the test that compares them."""

import math
from collections.abc import Hashable, Iterable
from statistics import median
from typing import Literal

from scipy.stats import mannwhitneyu

from loaderproof_reports._analysis.speed import Speed, rounds_of, speeds_of
from loaderproof_reports._formats.benchmarks import SAMPLES_PER_SECOND, BenchmarkResult

# One-sided, and as strict as five rounds a side can reach: complete separation has p = 1/252.
SIGNIFICANCE = 0.005

Cases = dict[Hashable, list[Speed]]
"""For each implementation, variant and configuration, the row of each version."""


def by_case(result: BenchmarkResult) -> Cases:
    cases: Cases = {}
    for speed in speeds_of(result):
        m = speed.measurement
        if m.variant != "ceiling":
            cases.setdefault((m.implementation, m.variant, speed.task, m.workers), []).append(speed)
    return cases


def rows_like(speed: Speed, case: Hashable, runs: Iterable[Cases]) -> list[Speed]:
    """From each run that has the case, the row of the same version if there is one."""
    version = speed.measurement.version
    return [
        next((row for row in run[case] if row.measurement.version == version), run[case][-1])
        for run in runs
        if case in run
    ]


def ratios(speed: Speed, metric: str = SAMPLES_PER_SECOND) -> list[float]:
    """Round against round, since rounds are interleaved. So the baseline's noise stays in the test."""
    own, baseline = rounds_of(speed.measurement, metric), rounds_of(speed.baseline, metric)
    return [value / divisor for value, divisor in zip(own, baseline, strict=False) if divisor]


def pooled(speeds: list[Speed], metric: str = SAMPLES_PER_SECOND, relative: bool = True) -> list[float]:
    runs = (ratios(speed, metric) if relative else rounds_of(speed.measurement, metric) for speed in speeds)
    return [value for values in runs for value in values if 0 < value < math.inf]


def p_value(low: list[float], high: list[float], factor: float) -> float:
    """Small if `high` lies above `low` even when `low` is multiplied by the factor."""
    method: Literal["exact", "asymptotic"] = "exact" if len(low) * len(high) <= 400 else "asymptotic"
    return float(mannwhitneyu([v * factor for v in low], high, alternative="less", method=method).pvalue)


def significant(old: list[float], new: list[float], threshold: float) -> bool:
    """Whether the ranks show a change of at least half the threshold.

    A nightly run has hundreds of cases. Tested against no change at all, one would pass by chance.
    """
    low, high = sorted((old, new), key=median)
    return p_value(low, high, math.sqrt(threshold)) <= SIGNIFICANCE


def has_changed(old: list[float], new: list[float], threshold: float) -> bool:
    return not 1 / threshold < median(new) / median(old) < threshold and significant(old, new, threshold)
