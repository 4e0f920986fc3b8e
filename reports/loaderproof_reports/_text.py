"""Numbers and pieces of sentences for people to read, for all packages but the reference.

Every spawned worker imports this module, so it imports the standard library alone.
"""

import difflib
import re
import signal
from collections.abc import Iterable, Sequence

_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith(("tch", "nch", "ss")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def listing(values: Iterable[object], most: int = 6) -> str:
    """As in "6 and 7", or "0, 1, 2, 3, 4, 5 and 17 more"."""
    words = [str(value) for value in values]
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join([", ".join(words[:-1]), words[-1]] if len(words) > 1 else words)


def were(values: Sequence[object]) -> str:
    return f"{listing(values)} {'was' if len(values) == 1 else 'were'}"


def ending(code: int) -> str:
    """As in "was killed by SIGKILL", for a process's exit code."""
    if code >= 0:
        return f"exited with code {code}"
    names = {each.value: each.name for each in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


def nearest(word: str, valid: list[str]) -> str:
    """End a sentence about an unknown `word`, with the nearest valid one if there is any."""
    padded = re.sub(r"-(\d)$", r"-0\1", word)  # SHARD-2 is as near to SHARD-12 as to SHARD-02
    close = [padded] if padded in valid else difflib.get_close_matches(word, valid, n=1, cutoff=0)
    return f"; the nearest is {close[0]!r}." if close else "."


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def printable(text: str) -> str:
    """A loader's message may hold what a terminal would obey, or what XML cannot carry."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], _COLOUR_CODES.sub("", text))


def clip(text: str, limit: int) -> str:
    """Long text keeps both ends: a traceback has its cause last."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} […] {text[-(limit // 2) :]}"


def number(value: float | None) -> str:
    """Three significant digits, with a thousands separator and no exponent in the usual range."""
    if value is None:
        return "–"  # noqa: RUF001
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if 100 <= rounded < 1e12 else f"{rounded:g}"


def times(ratio: float | None) -> str:
    return number(ratio) + ("" if ratio is None else "x")


def percent(fraction: float | None) -> str:
    return number(None) if fraction is None else f"{fraction:.1%}" if fraction < 0.1 else f"{fraction:.0%}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return number(None)
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{number(seconds * scale)} {unit}"
