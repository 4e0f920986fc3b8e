"""The charts of one testbed: a small one for each workload, so that they reflow on a narrow page."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from loaderproof_reports._analysis.speed import Speed
from loaderproof_reports._analysis.testbeds import Panel, Testbed, TrendPoint
from loaderproof_reports._formats.conformance import Implementation
from loaderproof_reports._render import drawing
from loaderproof_reports._render.drawing import ACCENT, INK, MUTED, Pen
from loaderproof_reports._render.row_charts import RATE, RowChart, RowCharts, rate
from loaderproof_reports._render.scales import Scale
from loaderproof_reports._render.speed_words import MUST_MARK, SpeedWords
from loaderproof_reports._text import times

MAX_PANELS = 16
_ROW, _OVERVIEW_WIDTH = 0.19, 6.6  # inches
_NAMES_WIDTH, _KEY_HEIGHT, _CAPTION_HEIGHT = 3.3, 0.4, 0.75


@dataclass(frozen=True)
class Gallery:
    title: str
    explanation: str
    charts: list[tuple[str, Panel, RowChart | Markup]]
    legend: list[tuple[str, str, Pen]]
    """Each loader's name, label and pen."""


def galleries(testbed: Testbed, words: SpeedWords) -> list[Gallery]:
    rows, lines = RowCharts(testbed, words), _LineCharts(testbed, words)
    kinds: list[tuple[str, str, Callable[[Panel], RowChart | Markup | None]]] = [
        (
            "Throughput",
            "Higher is better. Dots are medians, on their 95% intervals, or on the range of five rounds or "
            "fewer. The dashed line is torch's DataLoader with its defaults; the dotted line is the ceiling, "
            "the same work with no loader.",
            rows.throughput,
        ),
        ("Training step", "Lower is better. For the workloads that train a model.", rows.step_time),
        ("Scaling with workers", "Solid lines are default settings, dashed lines tuned ones.", lines.scaling),
        (
            "Latency",
            "How long the training loop waits for a batch: from the median (dot) to the 99th percentile.",
            rows.latency,
        ),
        ("Time to the first batch", "For the workloads that time nothing else.", rows.first_batch),
        ("Memory", "The peak proportional set size of the whole process tree.", rows.memory),
        ("Trend", "Throughput with default settings, run by run.", lines.trend),
    ]
    found = []
    with drawing.style():
        for title, explanation, paint in kinds:
            lines.legend = {}
            charts = [
                (panel.title if paint == lines.scaling else panel.caption, panel, chart)
                for panel in testbed.panels[:MAX_PANELS]
                if (chart := paint(panel))
            ]
            legend = [(name, label, lines.pens[name]) for name, label in sorted(lines.legend.items())]
            found += [Gallery(title, explanation, charts, legend)] if charts else []
    return found


def overview(testbed: Testbed, words: SpeedWords) -> str:
    """The throughput of every workload as one SVG file, for Markdown. Empty if nothing was measured."""
    rows = RowCharts(testbed, words)
    charts = [(panel, chart) for panel in testbed.panels[:MAX_PANELS] if (chart := rows.throughput(panel))]
    if not charts:
        return ""
    columns = min(2, len(charts))
    lines = -(-len(charts) // columns)
    rows_height = 0.1 + _ROW * max(len(chart.rows) for _, chart in charts)
    height = _CAPTION_HEIGHT + rows_height + 0.6
    with drawing.style():
        figure = Figure(figsize=(_OVERVIEW_WIDTH * columns, lines * height + _KEY_HEIGHT))
        inches = figure.dpi_scale_trans + figure.transFigure.inverted()
        write = partial(figure.text, va="top", transform=figure.dpi_scale_trans)
        key = f"Dashed: torch's DataLoader with its defaults. Dotted: no loader. {MUST_MARK} fails a must."
        write(0.2, lines * height + _KEY_HEIGHT - 0.15, key, color=MUTED)
        for at, (panel, chart) in enumerate(charts):
            line, column = divmod(at, columns)
            left, top = column * _OVERVIEW_WIDTH, (lines - line) * height
            bottom, width = top - _CAPTION_HEIGHT - rows_height, _OVERVIEW_WIDTH - _NAMES_WIDTH - 0.3
            place = Bbox.from_bounds(left + _NAMES_WIDTH, bottom, width, rows_height)
            _draw_rows(figure.add_axes(place.transformed(inches).bounds), chart)
            description = drawing.label(testbed.workloads.get(panel.task.workload, ""), 180)
            write(left + 0.2, top - 0.15, drawing.label(panel.caption, 60), weight="bold")
            write(left + 0.2, top - 0.35, textwrap.fill(description, 100), color=MUTED, size=8)
        return drawing.standalone_svg(figure)


def _draw_rows(axes: Axes, chart: RowChart) -> None:
    places, by_row = range(len(chart.rows)), axes.get_yaxis_transform()
    # Plain text, since ticks cost several times as much to draw.
    axes.set(yticks=[], ylim=(len(chart.rows) - 0.4, -0.6))
    for place, row in enumerate(chart.rows):
        axes.text(
            -0.02, place, drawing.label(row.name, 56), size=8, ha="right", va="center", transform=by_row
        )
    axes.hlines(places, 0, 1, color=drawing.GRID, linewidth=0.5, transform=by_row, zorder=0)
    medians, lows, highs = zip(*(row.value for row in chart.rows), strict=True)
    axes.hlines(places, lows, highs, color=ACCENT)
    axes.plot(medians, places, "o", markersize=4, color=ACCENT)
    for style, value in chart.guides.items():
        axes.axvline(value, color=INK, linestyle=style, linewidth=1, zorder=1)
    drawing.set_scale(axes, axes.xaxis, chart.scale)


class _LineCharts:
    def __init__(self, testbed: Testbed, words: SpeedWords) -> None:
        self.testbed, self.words = testbed, words
        names = sorted(
            {speed.measurement.implementation for speed in testbed.speeds}
            | {p.implementation for p in testbed.trend}
        )
        self.pens = dict(zip(names, drawing.pens(), strict=False))
        self.legend: dict[str, str] = {}

    def scaling(self, panel: Panel) -> Markup | None:
        lines: dict[tuple[Implementation, str], list[Speed]] = {}
        for speed in sorted(panel.loaders, key=lambda speed: speed.measurement.workers):
            if speed.estimate():
                lines.setdefault((speed.implementation, speed.measurement.variant), []).append(speed)
        if all(len(speeds) < 2 for speeds in lines.values()):
            return None
        counts = sorted({speed.measurement.workers for speed in panel.loaders})
        axes, values = drawing.new_axes(), list[float]()
        for (loader, variant), speeds in lines.items():
            medians = [speed.median() or 0 for speed in speeds]
            places = [counts.index(speed.measurement.workers) for speed in speeds]
            dashes = "--" if variant == "tuned" else "-"
            axes.plot(places, medians, dashes, linewidth=1.2, **self._pen(loader).style)
            values.extend(medians)
        axes.set_xticks(range(len(counts)), map(str, counts))
        axes.set_xlabel("workers, evenly spaced")
        drawing.set_scale(axes, axes.yaxis, Scale.of(values, rate, RATE))
        return drawing.inline_svg(axes, [loader.name for loader, _ in lines])

    def trend(self, panel: Panel) -> Markup | None:
        wanted = (panel.task, panel.workers, "default")
        points = [p for p in reversed(self.testbed.trend) if (p.task, p.workers, p.variant) == wanted]
        if relative := len({p.started for p in points if p.to_baseline}) > 1:
            points = [p for p in points if p.to_baseline]
        if len({p.started for p in points}) < 2:
            return None
        lines: dict[str, list[TrendPoint]] = {}
        for point in points:
            lines.setdefault(point.series, []).append(point)
        axes, values = drawing.new_axes(), list[float]()
        for line in lines.values():
            pen = self._pen(Implementation(name=line[-1].implementation, version=line[-1].version))
            heights = [p.to_baseline or 0 if relative else p.samples_per_second for p in line]
            marked = list(range(len(line) - 1, -1, -max(1, len(line) // 6)))
            days = date2num([p.started for p in line])  # type: ignore[no-untyped-call]
            axes.plot(days, heights, markevery=marked, linewidth=1, **pen.style)
            values.extend(heights)
        dates = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(dates)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))  # type: ignore[no-untyped-call]
        axes.set_xlabel("time of the run, UTC")
        scale = Scale.of(values, times, "multiple of torch") if relative else Scale.of(values, rate, RATE)
        drawing.set_scale(axes, axes.yaxis, scale)
        return drawing.inline_svg(axes, [line[-1].implementation for line in lines.values()])

    def _pen(self, loader: Implementation) -> Pen:
        self.legend[loader.name] = loader.name + self.words.mark(loader)
        return self.pens[loader.name]
