"""`python -m loaderproof.nightly`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from loaderproof.cli.ending import run_to_exit
from loaderproof.cli.options import Out


def nightly(
    config: Annotated[Path, Option(metavar="FILE", help="What to run.")] = Path("nightly.toml"),
    out: Out = Path("nightly"),
    pinned: Annotated[
        str | None, Option(metavar="RUN", help="Compare with this run of the history, or with this path.")
    ] = None,
) -> None:
    """Make a nightly run, add it to DIR/history, compare it with earlier runs and rebuild DIR/report.

    Exits with 1 on a regression, 2 on wrong usage or if something could not be installed or run, 3 if the
    harness failed, and 130 if interrupted.
    """
    from loaderproof.nightly._plan import read_plan
    from loaderproof.nightly._run import NightlyRun

    raise typer.Exit(NightlyRun(read_plan(config), config.absolute().parent, out.absolute(), pinned).run())


if __name__ == "__main__":
    run_to_exit({"nightly": nightly}, "python -m loaderproof.nightly")
