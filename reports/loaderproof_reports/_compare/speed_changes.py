"""Changes in speed between a run and earlier ones of the same machine and settings."""

import math
from collections.abc import Hashable, Iterator
from statistics import median
from typing import Literal

from scipy.stats import mannwhitneyu

from loaderproof_reports._analysis.speed import Speed, rounds_of, speeds_of
from loaderproof_reports._compare.changes import Change, Section
from loaderproof_reports._formats import benchmarks
from loaderproof_reports._formats.benchmarks import FAILED, METRICS, SAMPLES_PER_SECOND, BenchmarkResult
from loaderproof_reports._text import count, duration, number, times

# One-sided, and as strict as five rounds a side can reach: complete separation has p = 1/252.
SIGNIFICANCE = 0.005
# Listed when they move, but a loader may rightly trade them for throughput, so they raise no alarm.
COSTS = (benchmarks.FIRST_BATCH, benchmarks.PEAK_PSS)


def speed_changes(
    olds: list[BenchmarkResult], news: list[BenchmarkResult], threshold: float
) -> tuple[list[Change], int]:
    """The changes, and how many cases both sides have. Each side has its newest run first."""
    earlier_runs = [_by_case(old) for old in olds]
    current = {case: speeds for new in reversed(news) for case, speeds in _by_case(new).items()}
    changes: list[Change] = []
    compared = 0
    for case, versions in current.items():
        for speed in versions:
            if earlier := [_same_version(run[case], speed) for run in earlier_runs if case in run]:
                compared += 1
                changes += _status_change(earlier, speed)
                for metric in (SAMPLES_PER_SECOND, *COSTS):
                    changes += _metric_change(earlier, speed, metric, threshold)
    for case, (speed, *_) in earlier_runs[0].items():
        if case not in current and speed.measurement.status == "ok":
            changes.append(_change(Section.VANISHED, speed, "ok", "absent"))
    return changes, compared


def _by_case(result: BenchmarkResult) -> dict[Hashable, list[Speed]]:
    cases: dict[Hashable, list[Speed]] = {}
    for speed in speeds_of(result):
        m = speed.measurement
        if m.variant != "ceiling":
            cases.setdefault((m.implementation, m.variant, speed.task, m.workers), []).append(speed)
    return cases


def _same_version(candidates: list[Speed], speed: Speed) -> Speed:
    return next((c for c in candidates if c.measurement.version == speed.measurement.version), candidates[-1])


def _change(
    section: Section, speed: Speed, old: str, new: str, detail: str = "", alarm: bool = False
) -> Change:
    m = speed.measurement
    name = f"{speed.implementation}{' (tuned)' if m.variant == 'tuned' else ''}"
    return Change(
        section, name, f"{speed.task.title()}, {count(m.workers, 'worker')}", old, new, detail, alarm
    )


def _status_change(earlier: list[Speed], speed: Speed) -> Iterator[Change]:
    ran = (s.measurement.status for s in earlier if s.measurement.status not in ("not_run", "error"))
    was, now = next(ran, "not_run"), speed.measurement.status
    words = was.replace("_", " "), now.replace("_", " "), speed.measurement.message
    if now in FAILED and was not in FAILED:
        yield _change(Section.NEW_FAILURE, speed, *words, alarm=True)
    elif now == "ok" and was in FAILED:
        yield _change(Section.FIXED, speed, *words)
    elif was == "ok" and now == "unsupported":
        yield _change(Section.UNSUPPORTED, speed, *words, alarm=True)
    elif was == "ok" and now != "ok":  # A time limit or a failed install says nothing of the loader.
        yield _change(Section.UNCHECKED, speed, *words)


def _metric_change(earlier: list[Speed], speed: Speed, metric: str, threshold: float) -> Iterator[Change]:
    relative = (
        not speed.is_baseline and bool(_ratios(speed, metric)) and any(_ratios(s, metric) for s in earlier)
    )
    old, new = (_pooled(side, metric, relative) for side in (earlier, [speed]))
    if not old or not new or 1 / threshold < (factor := median(new) / median(old)) < threshold:
        return
    significant = _significant(old, new, threshold)
    show = times if relative else duration if METRICS[metric].unit == "s" else number
    unit = " torch" if relative else "" if show is duration else f" {METRICS[metric].unit}"
    figures = show(median(old)) + unit, show(median(new)) + unit
    detail = f"{METRICS[metric].title} {factor - 1:+.0%}"
    worse = (factor < 1) == METRICS[metric].higher_is_better
    # A benchmark of resuming has no throughput: its time to the first batch is its speed.
    if metric != (SAMPLES_PER_SECOND if speed.estimate() else benchmarks.FIRST_BATCH):
        if significant:
            yield _change(Section.COST, speed, *figures, detail)
    elif speed.is_baseline:
        yield _change(Section.DRIFT, speed, *figures, detail + ("" if significant else ", within the noise"))
    elif not significant:
        too_few = 1 / math.comb(len(old) + len(new), len(new)) > SIGNIFICANCE
        yield _change(
            Section.UNCERTAIN, speed, *figures, detail + ("; too few rounds to test" if too_few else "")
        )
    elif relative and _only_the_baseline_moved(earlier, speed, metric, threshold):
        yield _change(Section.DRIFT, speed, *figures, f"{detail}, from another version of the baseline")
    else:
        yield _change(Section.SLOWER if worse else Section.FASTER, speed, *figures, detail, worse)


def _ratios(speed: Speed, metric: str) -> list[float]:
    """Round against round, since rounds are interleaved. So the baseline's noise stays in the test."""
    own, baseline = rounds_of(speed.measurement, metric), rounds_of(speed.baseline, metric)
    return [value / divisor for value, divisor in zip(own, baseline, strict=False) if divisor]


def _pooled(speeds: list[Speed], metric: str, relative: bool) -> list[float]:
    runs = (_ratios(speed, metric) if relative else rounds_of(speed.measurement, metric) for speed in speeds)
    return [value for values in runs for value in values if 0 < value < math.inf]


def _significant(old: list[float], new: list[float], threshold: float) -> bool:
    """Whether the ranks show a change of at least half the threshold.

    A nightly run has hundreds of cases. Tested against no change at all, one would pass by chance.
    """
    low, high = sorted((old, new), key=median)
    margin = math.sqrt(threshold)
    method: Literal["exact", "asymptotic"] = "exact" if len(low) * len(high) <= 2500 else "asymptotic"
    test = mannwhitneyu([value * margin for value in low], high, alternative="less", method=method)
    return bool(test.pvalue <= SIGNIFICANCE)


def _only_the_baseline_moved(earlier: list[Speed], speed: Speed, metric: str, threshold: float) -> bool:
    """A new torch that is faster lowers every ratio, though no other loader got slower."""
    versions = {s.baseline.version for s in (*earlier, speed) if s.baseline}
    old, new = (median(_pooled(side, metric, False)) for side in (earlier, [speed]))
    return len(versions) > 1 and 1 / threshold < new / old < threshold
