"""The charts of one testbed: a small one for each workload, so that they reflow on a narrow page."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from matplotlib.transforms import Bbox

from loaderproof_reports._analysis.speed import Speed, estimate, rounds_of
from loaderproof_reports._analysis.testbeds import Panel, Testbed, TrendPoint
from loaderproof_reports._formats.benchmarks import (
    FIRST_BATCH,
    NEXT_P50,
    NEXT_P99,
    PEAK_PSS,
    SAMPLES_PER_SECOND,
)
from loaderproof_reports._render import drawing
from loaderproof_reports._render.drawing import ACCENT, INK, MUTED, Pen
from loaderproof_reports._render.headline import MUST_MARK, SpeedWords
from loaderproof_reports._text import count, duration, number, times

MAX_PANELS = 16
_ROW, _OVERVIEW_WIDTH = 0.19, 5.6  # inches
_rate = EngFormatter(sep="").format_eng


@dataclass(frozen=True)
class Gallery:
    title: str
    explanation: str
    charts: list[tuple[str, Markup]]
    legend: dict[str, Pen] = field(default_factory=dict)


def galleries(testbed: Testbed, words: SpeedWords) -> list[Gallery]:
    painter = _Painter(testbed, words)
    kinds: list[tuple[str, str, Callable[[Panel], Axes | None]]] = [
        (
            "Throughput",
            "Medians with their 95% intervals. The dashed line is torch's DataLoader; the dotted line is "
            "the ceiling, the same work with no loader.",
            painter.throughput,
        ),
        (
            "Scaling with workers",
            "Solid lines are default settings, dashed lines tuned ones.",
            painter.scaling,
        ),
        (
            "Latency",
            "How long next takes: from the median (dot) to the 99th percentile (bar).",
            painter.latency,
        ),
        ("Time to the first batch", "For the workloads that time nothing else.", painter.first_batch),
        ("Memory", "The peak proportional set size of the whole process tree.", painter.memory),
        ("Trend", "Throughput with default settings, run by run.", painter.trend),
    ]
    found = []
    with drawing.style():
        for title, explanation, paint in kinds:
            painter.legend, charts = {}, []
            for panel in testbed.panels[:MAX_PANELS]:
                if axes := paint(panel):
                    caption = panel.title if paint == painter.scaling else _caption(panel)
                    charts.append((caption, drawing.inline_svg(axes)))
            if charts:
                found.append(Gallery(title, explanation, charts, dict(sorted(painter.legend.items()))))
    return found


def overview(testbed: Testbed, words: SpeedWords) -> str:
    """The throughput of every workload as one SVG file, for Markdown. Empty if nothing was measured."""
    panels = [panel for panel in testbed.panels[:MAX_PANELS] if _measured(panel, SAMPLES_PER_SECOND)]
    if not panels:
        return ""
    columns = min(2, len(panels))
    rows = -(-len(panels) // columns)
    height = 1.0 + _ROW * max(len(_measured(panel, SAMPLES_PER_SECOND)) for panel in panels)
    with drawing.style():
        figure = Figure(figsize=(_OVERVIEW_WIDTH * columns, rows * height + 0.3))
        inches = figure.dpi_scale_trans + figure.transFigure.inverted()
        for at, panel in enumerate(panels):
            row, column = divmod(at, columns)
            left, bottom = column * _OVERVIEW_WIDTH + 2.3, (rows - 1 - row) * height + 0.85
            place = Bbox.from_bounds(left, bottom, _OVERVIEW_WIDTH - 2.6, height - 0.9)
            axes = figure.add_axes(place.transformed(inches).bounds)
            _Painter(testbed, words).throughput(panel, axes)
            axes.set_title(drawing.label(_caption(panel)), loc="left", fontsize=10, fontweight="bold")
        key = f"Dashed: torch's DataLoader. Dotted: no loader. {MUST_MARK} fails a must."
        figure.supxlabel(key, fontsize=9, color=MUTED)
        return drawing.standalone_svg(figure)


def _caption(panel: Panel) -> str:
    return f"{panel.title}, {count(panel.workers, 'worker')}"


def _measured(panel: Panel, metric: str) -> list[Speed]:
    return [speed for speed in panel.side_by_side if rounds_of(speed.measurement, metric)]


def _estimates(speeds: list[Speed], metric: str) -> Any:
    """Three arrays: medians, lower bounds and upper bounds."""
    return np.array([estimate(rounds_of(speed.measurement, metric)) for speed in speeds]).T


class _Painter:
    def __init__(self, testbed: Testbed, words: SpeedWords) -> None:
        self.testbed, self.words = testbed, words
        names = sorted(
            {speed.measurement.implementation for speed in testbed.speeds}
            | {p.implementation for p in testbed.trend}
        )
        self.pens = dict(zip(names, drawing.pens(), strict=False))
        self.legend: dict[str, Pen] = {}

    def throughput(self, panel: Panel, axes: Axes | None = None) -> Axes | None:
        if not (speeds := _measured(panel, SAMPLES_PER_SECOND)):
            return None
        axes = self._intervals(speeds, SAMPLES_PER_SECOND, axes)
        values = list(_estimates(speeds, SAMPLES_PER_SECOND).flat)
        newest = max(speeds, key=lambda speed: speed.started)
        for guide, dashes in ((newest.baseline, "--"), (newest.ceiling, ":")):
            if rounds := rounds_of(guide, SAMPLES_PER_SECOND):
                values.append(estimate(rounds).median)
                axes.axvline(values[-1], color=INK, linestyle=dashes, linewidth=1, zorder=1)
        drawing.scale(axes, axes.xaxis, values, _rate)
        axes.set_xlabel("samples a second")
        return axes

    def memory(self, panel: Panel) -> Axes | None:
        return self._plain(panel, PEAK_PSS, number)

    def first_batch(self, panel: Panel) -> Axes | None:
        return None if _measured(panel, SAMPLES_PER_SECOND) else self._plain(panel, FIRST_BATCH, duration)

    def _plain(self, panel: Panel, metric: str, words: Callable[[float], str]) -> Axes | None:
        if not (speeds := _measured(panel, metric)):
            return None
        axes = self._intervals(speeds, metric)
        drawing.scale(axes, axes.xaxis, list(_estimates(speeds, metric).flat), words)
        axes.set_xlabel("MB" if metric == PEAK_PSS else "")
        return axes

    def latency(self, panel: Panel) -> Axes | None:
        if not (speeds := [s for s in _measured(panel, NEXT_P50) if rounds_of(s.measurement, NEXT_P99)]):
            return None
        typical, p99 = _estimates(speeds, NEXT_P50)[0], _estimates(speeds, NEXT_P99)[0]
        axes, places = self._rows(speeds), range(len(speeds))
        axes.hlines(places, typical, p99, color=MUTED, linewidth=1)
        axes.plot(p99, places, "|", color=INK, markeredgewidth=1.5)
        axes.plot(typical, places, "o", color=ACCENT, markersize=5)
        drawing.scale(axes, axes.xaxis, [*typical, *p99], duration)
        axes.set_xlabel("wait for a batch")
        return axes

    def scaling(self, panel: Panel) -> Axes | None:
        lines: dict[tuple[str, str, str], list[Speed]] = {}
        for speed in sorted(panel.loaders, key=lambda speed: speed.measurement.workers):
            if speed.estimate():
                m = speed.measurement
                lines.setdefault((m.implementation, m.version, m.variant), []).append(speed)
        if all(len(speeds) < 2 for speeds in lines.values()):
            return None
        counts = sorted({speed.measurement.workers for speed in panel.loaders})
        axes, values = drawing.new_axes(2.7, 0.7), []
        for (name, _, variant), speeds in lines.items():
            pen = self.legend[name + self.words.mark(speeds[0].implementation)] = self.pens[name]
            medians = _estimates(speeds, SAMPLES_PER_SECOND)[0]
            places = [counts.index(speed.measurement.workers) for speed in speeds]
            dashes = "--" if variant == "tuned" else "-"
            axes.plot(places, medians, dashes, linewidth=1.2, **pen.style)
            values.extend(medians)
        axes.set_xticks(range(len(counts)), map(str, counts))
        drawing.scale(axes, axes.yaxis, values, _rate)
        axes.set(xlabel="workers", ylabel="samples a second")
        return axes

    def trend(self, panel: Panel) -> Axes | None:
        wanted = (panel.task, panel.workers, "default")
        points = [p for p in reversed(self.testbed.trend) if (p.task, p.workers, p.variant) == wanted]
        if relative := len({p.started for p in points if p.to_baseline}) > 1:
            points = [p for p in points if p.to_baseline]
        if len({p.started for p in points}) < 2:
            return None
        lines: dict[str, list[TrendPoint]] = {}
        for point in points:
            lines.setdefault(point.series, []).append(point)
        axes, values = drawing.new_axes(2.7, 0.7), []
        failing = {(implementation.name, implementation.version) for implementation in self.words.failing}
        for line in lines.values():
            last = line[-1]
            mark = f" {MUST_MARK}" if (last.implementation, last.version) in failing else ""
            pen = self.legend[last.implementation + mark] = self.pens[last.implementation]
            heights = [p.to_baseline or 0 if relative else p.samples_per_second for p in line]
            marked = list(range(len(line) - 1, -1, -max(1, len(line) // 6)))
            days = date2num([p.started for p in line])  # type: ignore[no-untyped-call]
            axes.plot(days, heights, markevery=marked, linewidth=1, **pen.style)
            values.extend(heights)
        dates = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(dates)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))  # type: ignore[no-untyped-call]
        drawing.scale(axes, axes.yaxis, values, times if relative else _rate)
        axes.set_ylabel("against torch in the same run" if relative else "samples a second")
        return axes

    def _rows(self, speeds: list[Speed], axes: Axes | None = None) -> Axes:
        names = [drawing.label(self.words.name(speed, self.testbed)) for speed in speeds]
        axes = axes or drawing.new_axes(0.6 + _ROW * len(speeds), 0.3 + 0.063 * max(map(len, names)))
        # Plain text, since ticks cost several times as much to draw.
        axes.set(yticks=[], ylim=(len(speeds) - 0.4, -0.6))
        by_row = axes.get_yaxis_transform()
        for place, name in enumerate(names):
            axes.text(-0.02, place, name, ha="right", va="center", transform=by_row)
        axes.hlines(range(len(names)), 0, 1, color=drawing.GRID, linewidth=0.5, transform=by_row, zorder=0)
        return axes

    def _intervals(self, speeds: list[Speed], metric: str, axes: Axes | None = None) -> Axes:
        medians, lows, highs = _estimates(speeds, metric)
        axes, places = self._rows(speeds, axes), range(len(speeds))
        axes.errorbar(
            medians,
            places,
            xerr=(medians - lows, highs - medians),
            fmt="o",
            markersize=4,
            capsize=3,
            color=ACCENT,
        )
        return axes
