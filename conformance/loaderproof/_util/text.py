"""Pieces of sentences, for findings and errors alike."""

import difflib
import re
import signal
from collections.abc import Iterable, Sequence

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith(("ch", "ss")) else "s"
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
    close = difflib.get_close_matches(word, valid, n=1, cutoff=0)
    return f"; the nearest is {close[0]!r}." if close else "."


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def printable(text: str) -> str:
    """A loader's message may hold what a terminal would obey, or what XML cannot carry."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
