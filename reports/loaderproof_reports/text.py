"""Numbers for people to read, and users' text kept as text in HTML and Markdown."""

import re
import shlex
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.ext import Extension
from markupsafe import Markup

WEB_ADDRESS = r"https?://[A-Za-z0-9._~:/?#@!$&+,;=%-]+"
_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&#$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)](?= )")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", _COLOUR_CODES.sub("", text))


def clip(text: str, limit: int) -> str:
    """Long text keeps both ends: a traceback has its cause last."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} […] {text[-(limit // 2) :]}"


def markdown(value: object) -> str:
    """One line that renders as it reads, in a table cell too, and mentions nobody in a pull request."""
    line = " ".join(printable(str(value)).split())
    return re.sub(r"(?<!\w)@", "@&#8203;", _MARKDOWN.sub(r"\\\g<0>", line))


def cited(text: str) -> Markup:
    """Markdown in which web addresses stay whole, and become links."""
    parts = re.split(f"({WEB_ADDRESS}(?<![.,;:]))", text)
    words = (f"<{part}>" if at % 2 else markdown(part) for at, part in enumerate(parts))
    return Markup(" ".join(filter(None, words)))


def fenced(text: str) -> Markup:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return Markup(f"{fence}sh\n{printable(text)}\n{fence}")


def number(value: float | None) -> str:
    """Three significant digits, with a thousands separator and no exponent in the usual range."""
    if value is None:
        return "–"  # noqa: RUF001
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if 100 <= rounded < 1e12 else f"{rounded:g}"


def times(ratio: float | None) -> str:
    return number(ratio) + ("" if ratio is None else "x")


def percent(share: float | None) -> str:
    return number(None) if share is None else f"{share:.1%}" if share < 0.1 else f"{share:.0%}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return number(None)
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{number(seconds * scale)} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Sequence[str], limit: int = 6) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


class _KeepBlankLines(Extension):
    """A line statement swallows the blank lines after it, and Markdown needs them."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return source.replace("\n\n", "\n{##}\n")


def render(template: str, **context: object) -> str:
    """Every value is escaped for the template's language, unless it is `Markup`."""
    html = template.endswith(".html.j2")

    def finalize(value: object) -> object:
        if isinstance(value, Markup):
            return value
        return printable(str(value)) if html else markdown(value)

    def prose(text: str) -> Markup:
        """The registry's wording, in which plain names between backticks are code."""
        parts = re.split(r"(?<=\s)`([\w .=()-]+)`", f" {printable(text)}")
        if html:
            spans = (Markup("<code>%s</code>") % part if at % 2 else part for at, part in enumerate(parts))
            return Markup("").join(spans).strip()
        words = (f" `{part}`" if at % 2 else markdown(f"x{part}")[1:] for at, part in enumerate(parts))
        return Markup("".join(words).strip())

    environment = Environment(
        loader=PackageLoader("loaderproof_reports"),
        autoescape=html,
        extensions=[] if html else [_KeepBlankLines],
        finalize=finalize,
        undefined=StrictUndefined,
        trim_blocks=html,
        lstrip_blocks=html,
        keep_trailing_newline=True,
        line_statement_prefix=None if html else "%",
    )
    filters = (cited, clip, counted, duration, fenced, listing, number, percent, printable, prose, times)
    environment.filters.update({function.__name__: function for function in filters}, command=shlex.join)
    return environment.get_template(template).render(context)
