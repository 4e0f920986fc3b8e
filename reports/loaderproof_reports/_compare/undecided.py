"""Which rows of a run need more rounds before a comparison with earlier runs can decide them."""

from statistics import median

from loaderproof_reports._analysis.speed import estimate
from loaderproof_reports._compare.rank_test import by_case, has_changed, p_value, pooled, rows_like
from loaderproof_reports._formats.benchmarks import BenchmarkResult, Measurement

# A slowdown of exactly the threshold slips through once in twenty looks, and a larger one far less often.
_CLEARING = 0.05
# A short disturbance can meet all of the usual rounds of one row, so an alarm gets as many again.
_ROUNDS_FOR_AN_ALARM = 14
# A change near the threshold is never decided, and the earlier rounds limit what more new ones can show.
MOST_ROUNDS = 200
# The earlier rounds must fix the ratio well within the threshold, since they cannot be measured again.
_PRECISION = 0.5


class EarlierRuns:
    """Those of the same machine and settings that a comparison would use."""

    def __init__(self, runs: list[BenchmarkResult], threshold: float) -> None:
        self._runs, self._threshold = [by_case(run) for run in runs], threshold

    def undecided(self, result: BenchmarkResult) -> list[tuple[Measurement, float]]:
        """Each such row, with the slowdown that it seems to have; 0 if it only lacks precision."""
        found = []
        for case, versions in by_case(result).items():
            for speed in versions:
                old, new = pooled(rows_like(speed, case, self._runs)), pooled([speed])
                if not speed.is_baseline and (doubt := doubt_of(old, new, self._threshold)) is not None:
                    found.append((speed.measurement, doubt))
        return found


def doubt_of(old: list[float], new: list[float], threshold: float) -> float | None:
    """None if the ratios show a slowdown by the threshold, or rule one out and are precise enough to keep."""
    if not 0 < len(new) < MOST_ROUNDS:
        return None
    if old:
        slowdown = median(old) / median(new)
        if slowdown > 1 and has_changed(old, new, threshold):
            return slowdown if len(new) < _ROUNDS_FOR_AN_ALARM else None
        if p_value(old, new, 1 / threshold) > _CLEARING:
            return slowdown
    centres = [(side, median(side)) for side in (old, new) if side]
    _, low, high = estimate([value / centre for side, centre in centres for value in side])
    return 0.0 if high / low > threshold**_PRECISION else None
