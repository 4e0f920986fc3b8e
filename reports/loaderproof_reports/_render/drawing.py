"""matplotlib figures as inline SVG that follows the page's light or dark theme."""

import io
import itertools
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from loaderproof_reports._text import clip, printable

# Each is swapped for the page's CSS variable of the same role.
INK, GRID, ACCENT, MUTED = "#1f2430", "#dfe3e8", "#1f6feb", "#6a7280"
_VARIABLES = {INK: "ink", GRID: "line", ACCENT: "accent", MUTED: "muted"}

# Mid tones that hold on both backgrounds. Eight colours and five markers give forty distinct pairs.
_COLOURS = ("#2f81f7", "#e8710a", "#1a9e6e", "#d6409f", "#8e6bd8", "#b08800", "#17a2b8", "#e5484d")
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}

WIDTH = 4.6  # inches: legible when scaled to a phone


class Pen(NamedTuple):
    colour: str
    marker: str
    glyph: str

    @property
    def style(self) -> dict[str, Any]:
        return {"color": self.colour, "marker": self.marker, "markersize": 4}


def pens() -> Iterator[Pen]:
    for colour, marker in zip(itertools.cycle(_COLOURS), itertools.cycle(_MARKERS)):
        yield Pen(colour, marker, _MARKERS[marker])


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rc("svg", fonttype="none", hashsalt="loaderproof")
        matplotlib.rc("text", parse_math=False, color=INK)
        matplotlib.rc("font", size=9)
        matplotlib.rc("axes", edgecolor=GRID, labelcolor=MUTED, facecolor="none", axisbelow=True)
        matplotlib.rc("axes.spines", top=False, right=False)
        matplotlib.rc("xtick", color=GRID, labelcolor=INK)
        matplotlib.rc("ytick", color=GRID, labelcolor=INK)
        matplotlib.rc("grid", color=GRID)
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, in its own fonts.
        yield


def label(text: str) -> str:
    return clip(" ".join(printable(text).split()), 34)


def new_axes(height: float, left: float) -> Axes:
    """Margins are fixed, in inches: a layout engine would double the time that a report takes."""
    figure = Figure(figsize=(WIDTH, height))
    return figure.add_axes((left / WIDTH, 0.45 / height, 1 - (left + 0.3) / WIDTH, 1 - 0.52 / height))


def scale(axes: Axes, axis: Axis, values: Sequence[float], words: Callable[[float], str]) -> None:
    """From zero, or logarithmic where the values lie too far apart to be read that way."""
    positive = [value for value in values if value > 0] or [1.0]
    low, high = max(min(positive), max(positive) / 1e12), max(positive)
    name = "x" if axis is axes.xaxis else "y"
    if high / low > 20:
        axes.set(**{f"{name}scale": "log", f"{name}lim": (low / 1.6, high * 1.6)})
        axis.set_major_locator(LogLocator(numticks=5, subs=(1, 3) if math.log10(high / low) < 1.8 else (1,)))
        axis.set_minor_locator(NullLocator())
    else:
        axes.set(**{f"{name}lim": (0, high * 1.08)})
        axis.set_major_locator(MaxNLocator(4))
    axis.set_major_formatter(FuncFormatter(lambda value, _: words(value) if value else "0"))
    axis.grid(True)


def standalone_svg(figure: Figure, background: str = "white") -> str:
    buffer = io.StringIO()
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(buffer, format="svg", facecolor=background, metadata=metadata)
    return re.sub(r"'DejaVu Sans'[^;\"]*sans-serif", "sans-serif", buffer.getvalue())


def inline_svg(axes: Axes) -> Markup:
    assert isinstance(axes.figure, Figure)
    svg = standalone_svg(axes.figure, "none")
    svg = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    return Markup(re.sub(r"<[^>]+>", lambda tag: _compact(tag[0]), re.sub(r">\s+<", "><", svg)))


def _compact(tag: str) -> str:
    """Only tags are edited, never the text between them, which is the user's."""
    tag = re.sub(r' id="\w+_\d+"| xmlns(:xlink)?="[^"]*"', "", tag)
    for colour, variable in _VARIABLES.items():
        tag = tag.replace(colour, f"var(--{variable})")
    return re.sub(r"(\.\d\d)\d+", r"\1", re.sub(r"\s+", " ", tag))
