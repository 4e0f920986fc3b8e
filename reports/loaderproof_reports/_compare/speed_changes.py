"""Changes in speed between a run and earlier ones of the same machine and settings."""

import math
from collections.abc import Iterator
from statistics import median

from loaderproof_reports._analysis.speed import Speed
from loaderproof_reports._compare.changes import Change, Section
from loaderproof_reports._compare.rank_test import (
    SIGNIFICANCE,
    by_case,
    pooled,
    ratios,
    rows_like,
    significant,
)
from loaderproof_reports._formats import benchmarks
from loaderproof_reports._formats.benchmarks import FAILED, METRICS, SAMPLES_PER_SECOND, BenchmarkResult
from loaderproof_reports._text import count, duration, number, times

# Listed when they move, but a loader may rightly trade them for throughput, so they raise no alarm.
COSTS = (benchmarks.FIRST_BATCH, benchmarks.PEAK_PSS)


def speed_changes(
    olds: list[BenchmarkResult], news: list[BenchmarkResult], threshold: float
) -> tuple[list[Change], int]:
    """The changes, and how many cases both sides have. Each side has its newest run first."""
    earlier_runs = [by_case(old) for old in olds]
    current = {case: speeds for new in reversed(news) for case, speeds in by_case(new).items()}
    changes: list[Change] = []
    compared = 0
    for case, versions in current.items():
        for speed in versions:
            if earlier := rows_like(speed, case, earlier_runs):
                compared += 1
                changes += _status_change(earlier, speed)
                for metric in (SAMPLES_PER_SECOND, *COSTS):
                    changes += _metric_change(earlier, speed, metric, threshold)
    for case, (speed, *_) in earlier_runs[0].items():
        if case not in current and speed.measurement.status == "ok":
            changes.append(change_of(Section.VANISHED, speed, "ok", "absent"))
    return changes, compared


def change_of(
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
        yield change_of(Section.NEW_FAILURE, speed, *words, alarm=True)
    elif now == "ok" and was in FAILED:
        yield change_of(Section.FIXED, speed, *words)
    elif was == "ok" and now == "unsupported":
        yield change_of(Section.UNSUPPORTED, speed, *words, alarm=True)
    elif was == "ok" and now != "ok":  # A time limit or a failed install says nothing of the loader.
        yield change_of(Section.UNCHECKED, speed, *words)


def _metric_change(earlier: list[Speed], speed: Speed, metric: str, threshold: float) -> Iterator[Change]:
    relative = (
        not speed.is_baseline and bool(ratios(speed, metric)) and any(ratios(s, metric) for s in earlier)
    )
    old, new = (pooled(side, metric, relative) for side in (earlier, [speed]))
    if not old or not new or 1 / threshold < (factor := median(new) / median(old)) < threshold:
        return
    is_significant = significant(old, new, threshold)
    show = times if relative else duration if METRICS[metric].unit == "s" else number
    unit = " torch" if relative else "" if show is duration else f" {METRICS[metric].unit}"
    figures = show(median(old)) + unit, show(median(new)) + unit
    detail = f"{METRICS[metric].title} {factor - 1:+.0%}"
    worse = (factor < 1) == METRICS[metric].higher_is_better
    # A benchmark of resuming has no throughput: its time to the first batch is its speed.
    if metric != (SAMPLES_PER_SECOND if speed.estimate() else benchmarks.FIRST_BATCH):
        if is_significant:
            yield change_of(Section.COST, speed, *figures, detail)
    elif speed.is_baseline:
        yield change_of(
            Section.DRIFT, speed, *figures, detail + ("" if is_significant else ", within the noise")
        )
    elif not is_significant:
        too_few = 1 / math.comb(len(old) + len(new), len(new)) > SIGNIFICANCE
        yield change_of(
            Section.UNCERTAIN, speed, *figures, detail + ("; too few rounds to test" if too_few else "")
        )
    elif relative and _only_the_baseline_moved(earlier, speed, metric, threshold):
        yield change_of(Section.DRIFT, speed, *figures, f"{detail}, from another version of the baseline")
    else:
        yield change_of(Section.SLOWER if worse else Section.FASTER, speed, *figures, detail, worse)


def _only_the_baseline_moved(earlier: list[Speed], speed: Speed, metric: str, threshold: float) -> bool:
    """A new torch that is faster lowers every ratio, though no other loader got slower."""
    versions = {s.baseline.version for s in (*earlier, speed) if s.baseline}
    old, new = (median(pooled(side, metric, False)) for side in (earlier, [speed]))
    return len(versions) > 1 and 1 / threshold < new / old < threshold
