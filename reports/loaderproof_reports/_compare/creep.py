"""Slowdowns that build up over many runs, each step of which is too small for an alarm."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from statistics import median

from scipy.stats import theilslopes

from loaderproof_reports._compare.changes import Change, Section
from loaderproof_reports._compare.rank_test import by_case, has_changed, pooled, rows_like
from loaderproof_reports._compare.speed_changes import change_of
from loaderproof_reports._formats.benchmarks import BenchmarkResult
from loaderproof_reports._text import times

# The numbers of runs that a trend is fitted to. A short span sees a decline that follows a gain.
_SPANS = 14, 30, 90
_FEWEST_RUNS = 8
# Two-sided. Every case is tested in every run, over three spans.
_CONFIDENCE = 0.999


def creep_changes(
    olds: Iterable[BenchmarkResult], new: BenchmarkResult, threshold: float, window: int
) -> Iterator[Change]:
    """`olds` has the newest run first, and is read once. A single run is compared with `window` of them."""
    rows = [(case, row) for case, rows in by_case(new).items() for row in rows if not row.is_baseline]
    histories = [[pooled([row])] for _, row in rows]
    for run in map(by_case, olds):
        for (case, row), history in zip(rows, histories, strict=True):
            for earlier in rows_like(row, case, [run]):
                # Ratios to another release of the baseline have another level.
                if earlier.baseline and row.baseline and earlier.baseline.version == row.baseline.version:
                    history += filter(None, [pooled([earlier])])
    for (_, row), history in zip(rows, histories, strict=True):
        if history[0] and (found := new_creep(history[::-1], threshold, window)):
            runs, before, now = found
            detail = f"throughput {now / before - 1:+.0%} over {runs} runs"
            yield change_of(Section.CREEP, row, f"{times(before)} torch", f"{times(now)} torch", detail, True)


def new_creep(runs: Sequence[list[float]], threshold: float, window: int) -> tuple[int, float, float] | None:
    """The span and the fitted ratios at its ends, if the last run shows a creep that no earlier one did.

    The whole history is replayed, and starts afresh after each change that was reported in its time.
    """
    levels = [math.log(median(run)) for run in runs]
    if not _decline(levels, threshold):  # which spares nearly every case the replay
        return None
    start, found = 0, None
    for at in range(1, len(runs)):
        earlier = list(chain.from_iterable(runs[max(at - window, 0) : at]))
        stepped = has_changed(earlier, runs[at], threshold)
        suspected = not stepped and _decline(levels[: at + 1], threshold)
        found = _decline(levels[start : at + 1], threshold) if suspected else None
        start = at if stepped or found else start
    return found


def _decline(levels: list[float], threshold: float) -> tuple[int, float, float] | None:
    """A Theil-Sen line through the runs' medians, so that one odd run does not tilt it."""
    for runs in sorted({min(span, len(levels)) for span in _SPANS}):
        if runs >= _FEWEST_RUNS:
            slope, first, _, flattest = theilslopes(levels[-runs:], alpha=_CONFIDENCE)
            limit = -math.log(threshold) / (runs - 1)
            if slope <= limit and flattest <= limit / 2:
                return runs, math.exp(first), math.exp(first + slope * (runs - 1))
    return None
