"""`loaderproof report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import loaderproof_reports
from loaderproof.cli.options import DEFAULT_OUT, Out


def report(
    results: Annotated[list[Path], Argument(metavar="RESULTS...", help="Result files and folders of them.")],
    out: Out = DEFAULT_OUT,
) -> None:
    """Write index.html, report.md and CSV tables from the results of any number of runs."""
    print(f"Report: {loaderproof_reports.write_report(results, out)}")
