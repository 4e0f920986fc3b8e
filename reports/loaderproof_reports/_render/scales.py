"""The range, ticks and title of a chart's axis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matplotlib.ticker import LogLocator, MaxNLocator


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    logarithmic: bool
    ticks: dict[float, str]
    title: str
    """The quantity and its unit, and whether the axis is logarithmic."""

    @classmethod
    def of(cls, values: Sequence[float], words: Callable[[float], str], title: str) -> "Scale":
        """From zero, or logarithmic where the values lie too far apart to be read that way."""
        positive = [value for value in values if value > 0] or [1.0]
        low, high = max(min(positive), max(positive) / 1e12), max(positive)
        if logarithmic := high / low > 20:
            subs = (1, 3) if math.log10(high / low) < 1.5 else (1,)
            low, high, title = low / 1.6, high * 1.6, f"{title}, logarithmic scale"
            ticks = LogLocator(numticks=5, subs=subs).tick_values(low, high)
        else:
            low, high = 0, high * 1.08
            ticks = MaxNLocator(4).tick_values(low, high)
        labels = {tick: words(tick) if tick else "0" for tick in map(float, ticks) if low <= tick <= high}
        return cls(low, high, logarithmic, labels, title)

    def place(self, value: float) -> float:
        """In percent of the axis."""
        if self.logarithmic:
            return round(100 * math.log(max(value, self.low) / self.low, self.high / self.low), 1)
        return round(100 * value / self.high, 1)
