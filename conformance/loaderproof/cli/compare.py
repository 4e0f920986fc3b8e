"""`loaderproof compare`."""

import math
from pathlib import Path
from typing import Annotated

import typer

import loaderproof_reports
from loaderproof._util.errors import Exit, UsageError


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A result file or a folder of them.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The same, of the new run.")],
    threshold: Annotated[
        float, typer.Option(metavar="F", help="The least slowdown that counts, as a factor.")
    ] = 1.2,
) -> None:
    """Print what changed between two runs, as Markdown. Exits with 1 on a regression."""
    if not (math.isfinite(threshold) and threshold > 1):
        raise UsageError(f"--threshold is a factor above 1, as in 1.2 for 20%, but is {threshold:g}.")
    comparison = loaderproof_reports.compare(old, new, threshold=threshold)
    print(comparison.markdown.rstrip())
    raise typer.Exit(Exit.FAILED if comparison.regression else Exit.OK)
