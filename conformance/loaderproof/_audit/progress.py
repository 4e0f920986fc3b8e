"""Progress on standard error: one line that changes on a terminal, and in a log a line every few seconds."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.text import Text

from loaderproof._util.terminal import console, note

_LOG_SECONDS = 3.0


@contextmanager
def showing_progress(first: str) -> Iterator[Callable[[str], None]]:
    note(first, "bold")
    if (terminal := console(stderr=True)).is_interactive:
        with terminal.status("starting", refresh_per_second=4) as status:
            yield lambda text: status.update(Text(text))
        return
    due, stage = time.monotonic() + _LOG_SECONDS, ""

    def log(text: str) -> None:
        """Each stage gets a line as soon as it has a figure to show."""
        nonlocal due, stage
        title, _, figures = text.partition(": ")
        if time.monotonic() >= due or (figures and title != stage):
            due, stage = time.monotonic() + _LOG_SECONDS, title if figures else ""
            note(f"  {text}")

    yield log
