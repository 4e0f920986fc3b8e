"""The rows of one configuration, in interleaved rounds so that a drift of the machine meets all alike."""

import math
import random
import time
from collections.abc import Callable, Sequence

from loaderproof_bench._measure.row import Row

# Under --max-minutes, a comparison that has used up its budget still gets these.
_FEWEST_ROUNDS = 3


def run_comparison(
    rows: Sequence[Row],
    rounds: int,
    *,
    after_round: Callable[[], None],
    budget_ends: float = math.inf,
    run_ends: float = math.inf,
) -> bool:
    """Whether every round was run. The two ends are on the monotonic clock."""
    for row in rows:
        if time.monotonic() > run_ends:
            return False
        row.calibrate()
    for number in range(rounds):
        if number >= _FEWEST_ROUNDS and time.monotonic() > budget_ends:
            return False
        # Another order each round, so that no row always follows the same one.
        for row in random.Random(number).sample(rows, len(rows)):
            if row.active:
                if time.monotonic() > run_ends:
                    return False
                row.measure(number)
        after_round()
    return True
