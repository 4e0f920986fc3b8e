"""Progress on standard error: one line that changes on a terminal, and in a log a line every few seconds."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from loaderproof._audit.data import ShowProgress
from loaderproof._util.terminal import console, note

_LOG_SECONDS = 3.0
_BAR_WIDTH = 20


@contextmanager
def showing_progress(first: str) -> Iterator[ShowProgress]:
    note(first, "bold")
    if (terminal := console(stderr=True)).is_interactive:
        columns = (
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
        )
        with Progress(*columns, console=terminal, transient=True, refresh_per_second=4) as bar:
            task = bar.add_task("starting", total=None)

            def show(text: str, share: float | None = None) -> None:
                bar.update(task, description=text, completed=share, total=None if share is None else 1.0)

            yield show
        return
    due, stage = time.monotonic() + _LOG_SECONDS, ""

    def log(text: str, share: float | None = None) -> None:
        """Each stage gets a line as soon as it has a figure to show."""
        nonlocal due, stage
        title, _, figures = text.partition(": ")
        if time.monotonic() >= due or (figures and title != stage):
            due, stage = time.monotonic() + _LOG_SECONDS, title if figures else ""
            done = "" if share is None else f"[{'#' * int(share * _BAR_WIDTH):<{_BAR_WIDTH}}] {share:4.0%} "
            note(f"  {done}{text}")

    yield log
