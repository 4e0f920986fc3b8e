"""After the usual rounds: more of them for the rows that a comparison with earlier runs could not decide."""

import random
import time
from collections.abc import Callable, Sequence

from loaderproof_bench._measure.row import Row
from loaderproof_reports._formats.benchmarks import BASELINE, SAMPLES_PER_SECOND, Measurement

Undecided = Callable[[list[Measurement]], list[tuple[Measurement, float]]]
"""Those rows of a configuration that need more rounds, each with its apparent slowdown."""

# Every look at the rounds is another chance of a false alarm, so they grow by a half between looks.
_FEWEST_ADDED = 7


def add_rounds(
    comparisons: Sequence[Sequence[Row]],
    undecided: Undecided,
    ends: float,
    announce: Callable[[list[Row]], None],
) -> int:
    """How many rows are still suspected at the end, which is on the monotonic clock.

    Suspected slowdowns go first, the largest ahead. Rows that only lack precision get the time that is left.
    """
    waiting = [found for rows in comparisons if (found := _to_measure(rows, undecided))]
    while waiting and time.monotonic() < ends:
        waiting.sort(key=lambda each: each[0], reverse=True)
        turn = sum(doubt > 0 for doubt, _ in waiting) or len(waiting)
        waiting, due = waiting[turn:], waiting[:turn]
        for _, rows in due:
            if time.monotonic() < ends:
                announce(rows)
                _measure(rows, ends)
            waiting += filter(None, [_to_measure(rows, undecided)])
    return sum(doubt > 0 for _, rows in waiting for _, doubt in undecided([row.measurement for row in rows]))


def _rounds(row: Row) -> int:
    return len(row.measurement.rounds.get(SAMPLES_PER_SECOND, ()))


def _to_measure(rows: Sequence[Row], undecided: Undecided) -> tuple[float, list[Row]] | None:
    """The baseline, and the undecided rows whose rounds still pair with its rounds one by one."""
    named = (
        row
        for row in rows
        if (row.measurement.implementation, row.measurement.variant) == (BASELINE, "default")
    )
    if (baseline := next(named, None)) is None:
        return None
    paired = [row for row in rows if row.measurement.status == "ok" and _rounds(row) == _rounds(baseline)]
    doubts = {id(measurement): doubt for measurement, doubt in undecided([row.measurement for row in paired])}
    chosen = [row for row in paired if id(row.measurement) in doubts]
    return (max(doubts.values()), [baseline, *chosen]) if chosen else None


def _measure(rows: list[Row], ends: float) -> None:
    done = _rounds(rows[0])
    try:
        for number in range(done, done + max(done // 2, _FEWEST_ADDED)):
            if time.monotonic() >= ends:
                return
            for row in random.Random(number).sample(rows, len(rows)):
                if row.active:
                    row.measure(number)
    finally:
        for row in rows:
            row.discard_files()
