"""Charts with a row for each loader, as data. The page draws them in HTML, so that rows can be hidden."""

from collections.abc import Callable
from dataclasses import dataclass, field

from matplotlib.ticker import EngFormatter

from loaderproof_reports._analysis.speed import Estimate, estimate, rounds_of
from loaderproof_reports._analysis.testbeds import Panel, Testbed
from loaderproof_reports._formats.benchmarks import (
    FIRST_BATCH,
    NEXT_P50,
    NEXT_P99,
    PEAK_PSS,
    SAMPLES_PER_SECOND,
    STEP_TIME,
)
from loaderproof_reports._render.scales import Scale
from loaderproof_reports._render.speed_words import SpeedWords
from loaderproof_reports._text import duration, number

rate: Callable[[float], str] = EngFormatter(sep="").format_eng
RATE = "samples a second"


@dataclass(frozen=True)
class Row:
    loader: str
    name: str
    value: Estimate
    """A dot at the median, on a line from low to high."""
    text: str


@dataclass(frozen=True)
class RowChart:
    rows: list[Row]
    scale: Scale
    guides: dict[str, float] = field(default_factory=dict)
    """Lines across all rows, by their style: `dashed` or `dotted`."""


@dataclass(frozen=True)
class RowCharts:
    testbed: Testbed
    words: SpeedWords

    def throughput(self, panel: Panel) -> RowChart | None:
        if not (rows := self._rows(panel, SAMPLES_PER_SECOND, number)):
            return None
        newest = max(panel.side_by_side, key=lambda speed: (speed.median() is not None, speed.started))
        guides = {
            style: estimate(rounds).median
            for style, guide in (("dashed", newest.baseline), ("dotted", newest.ceiling))
            if (rounds := rounds_of(guide, SAMPLES_PER_SECOND))
        }
        return _chart(rows, rate, RATE, guides)

    def step_time(self, panel: Panel) -> RowChart | None:
        return _chart(self._rows(panel, STEP_TIME, duration), duration, "time for each step")

    def memory(self, panel: Panel) -> RowChart | None:
        return _chart(self._rows(panel, PEAK_PSS, number), number, "peak memory in MB")

    def first_batch(self, panel: Panel) -> RowChart | None:
        if self._rows(panel, SAMPLES_PER_SECOND, number):
            return None
        return _chart(self._rows(panel, FIRST_BATCH, duration), duration, "time to the first batch")

    def latency(self, panel: Panel) -> RowChart | None:
        rows = [
            Row(
                speed.measurement.implementation,
                self.words.name(speed, self.testbed),
                Estimate(typical, typical, max(typical, p99)),
                duration(typical),
            )
            for speed in panel.side_by_side
            if (typical := speed.median(NEXT_P50)) is not None and (p99 := speed.median(NEXT_P99)) is not None
        ]
        return _chart(rows, duration, "wait for a batch")

    def _rows(self, panel: Panel, metric: str, words: Callable[[float], str]) -> list[Row]:
        return [
            Row(
                speed.measurement.implementation,
                self.words.name(speed, self.testbed),
                found,
                words(found.median),
            )
            for speed in panel.side_by_side
            if (found := speed.estimate(metric))
        ]


def _chart(
    rows: list[Row], words: Callable[[float], str], title: str, guides: dict[str, float] | None = None
) -> RowChart | None:
    guides = guides or {}
    values = [value for row in rows for value in row.value] + list(guides.values())
    return RowChart(rows, Scale.of(values, words, title), guides) if rows else None
