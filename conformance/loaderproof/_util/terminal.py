"""The terminal. Results go to standard output; progress, warnings and errors to standard error."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from loaderproof_reports._text import printable

_LOG_WIDTH = 200  # a file or a pipe has no width, and a row that is cut there cannot be searched


def console(*, stderr: bool = False) -> Console:
    """One that takes nothing in a name or a message for markup."""
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = _LOG_WIDTH
    return made


def say(text: str = "", style: str | None = None) -> None:
    console().print(printable(text), style=style, soft_wrap=True)


def note(text: str, style: str | None = None) -> None:
    console(stderr=True).print(printable(text), style=style, soft_wrap=True)


def complain(problem: object) -> None:
    note(f"error: {problem}", "red")


def warn(problem: object) -> None:
    note(f"warning: {problem}", "yellow")


def show_table(columns: Sequence[str], rows: Iterable[Sequence[str | int | Text]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    rows = list(rows)
    for at, column in enumerate(columns):
        numbers = all(isinstance(row[at], int) for row in rows)
        table.add_column(column, justify="right" if numbers else "left", overflow="fold", no_wrap=at == 0)
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else printable(str(cell)) for cell in row))
    console().print(table)
