"""Which source fills each packed row, so that many ranks together miss a share by no more than one rank does.

If every rank kept to the weights by itself, each would be up to a row off, and those errors would add up. So
the rows of all ranks form one sequence, which is divided among the sources by arithmetic alone.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dataloader2._core.rng import mix

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # of 2**64
# So many rows keep one phase. A fixed one could keep time with a weight, and give a rank the same source.
_ROWS_IN_PHASE = 256


class RowSchedule:
    def __init__(self, weights: Sequence[float], rank: int, world_size: int) -> None:
        self._rank, self._world_size = rank, world_size
        # The smallest source is served first, since a row matters most to it.
        self._order = sorted(range(len(weights)), key=weights.__getitem__)
        rising = sorted(weights)
        self._fractions = [weight / math.fsum(rising[place:]) for place, weight in enumerate(rising)]
        self._last = -1, 0

    def source_of(self, row: int) -> int:
        """For this rank's row of that number."""
        if self._last[0] != row:
            self._last = row, self._find(row)
        return self._last[1]

    def _find(self, row: int) -> int:
        """One row of each rank is divided among the sources. The ranks rotate through those places."""
        ranks = self._world_size
        turn = (row * _GOLDEN_RATIO + mix(0, row // _ROWS_IN_PHASE)) % 2**64
        place = (self._rank + (turn * ranks >> 64)) % ranks
        before, after = row * ranks, (row + 1) * ranks  # the rows that are left for the other sources
        for number, fraction in zip(self._order[:-1], self._fractions, strict=False):
            had, has = round(before * fraction), round(after * fraction)
            if (place := place - (has - had)) < 0:
                return number
            before, after = before - had, after - has
        return self._order[-1]
