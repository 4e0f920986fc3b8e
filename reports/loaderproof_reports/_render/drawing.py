"""matplotlib figures as inline SVG that follows the page's light or dark theme."""

import io
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from loaderproof_reports._render.scales import Scale
from loaderproof_reports._text import clip, printable

# Each is swapped for the page's CSS variable of the same role.
INK, GRID, ACCENT, MUTED = "#1f2430", "#dfe3e8", "#1f6feb", "#6a7280"
_VARIABLES = {INK: "ink", GRID: "line", ACCENT: "accent", MUTED: "muted"}

# Mid tones that hold on both backgrounds. Eight colours and five markers give forty distinct pairs.
_COLOURS = ("#2f81f7", "#e8710a", "#1a9e6e", "#d6409f", "#8e6bd8", "#b08800", "#17a2b8", "#e5484d")
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}

_WIDTH, _HEIGHT = 4.6, 2.9  # inches: legible when scaled to a phone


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


def label(text: str, limit: int = 34) -> str:
    return clip(" ".join(printable(text).split()), limit)


def new_axes() -> Axes:
    """Margins are fixed, in inches: a layout engine would double the time that a report takes."""
    figure = Figure(figsize=(_WIDTH, _HEIGHT))
    return figure.add_axes((0.7 / _WIDTH, 0.45 / _HEIGHT, 1 - 1 / _WIDTH, 1 - 0.52 / _HEIGHT))


def set_scale(axes: Axes, axis: Axis, scale: Scale) -> None:
    name = "x" if axis is axes.xaxis else "y"
    axes.set(**{f"{name}scale": "log" if scale.logarithmic else "linear"})
    axis.set_ticks(list(scale.ticks), list(scale.ticks.values()))
    axis.set_minor_locator(NullLocator())
    axes.set(**{f"{name}lim": (scale.low, scale.high), f"{name}label": scale.title})
    axis.grid(True)


def standalone_svg(figure: Figure, background: str = "white") -> str:
    buffer = io.StringIO()
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(buffer, format="svg", facecolor=background, metadata=metadata)
    return re.sub(r"'DejaVu Sans'[^;\"]*sans-serif", "sans-serif", buffer.getvalue())


def inline_svg(axes: Axes, loaders: Sequence[str]) -> Markup:
    """`loaders` names the loader of each line, so that the page can hide it."""
    assert isinstance(axes.figure, Figure)
    for at, line in enumerate(axes.lines):
        line.set_gid(f"series-{at}")
    svg = standalone_svg(axes.figure, "none")
    svg = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    svg = re.sub(r"<[^>]+>", lambda tag: _compact(tag[0]), re.sub(r">\s+<", "><", svg))
    named = Markup('<g data-loader="%s">')
    return Markup(re.sub(r'<g id="series-(\d+)">', lambda g: str(named % printable(loaders[int(g[1])])), svg))


def _compact(tag: str) -> str:
    """Only tags are edited, never the text between them, which is the user's."""
    tag = re.sub(r' id="\w+_\d+"| xmlns(:xlink)?="[^"]*"', "", tag)
    for colour, variable in _VARIABLES.items():
        tag = tag.replace(colour, f"var(--{variable})")
    return re.sub(r"(\.\d\d)\d+", r"\1", re.sub(r"\s+", " ", tag))
