"""The `loaderproof` command. Each command imports what is heavy only once it runs, so help is quick."""

from collections.abc import Callable

import typer

from loaderproof.cli.audit import audit, watch
from loaderproof.cli.bench import bench
from loaderproof.cli.check import check
from loaderproof.cli.compare import compare
from loaderproof.cli.ending import run_to_exit
from loaderproof.cli.listing import list_
from loaderproof.cli.profile import profile
from loaderproof.cli.report import report

__all__ = ["main"]

COMMANDS: dict[str, Callable[..., None]] = {
    "check": check,
    "watch": watch,
    "audit": audit,
    "profile": profile,
    "bench": bench,
    "report": report,
    "compare": compare,
    "list": list_,
}


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"loaderproof {version('loaderproof')}")
        raise typer.Exit


def _about(
    version: bool = typer.Option(False, "--version", callback=_show_version, help="Show the version."),
) -> None:
    """Check, time and compare PyTorch data loaders."""


def main() -> None:
    run_to_exit(COMMANDS, "loaderproof", _about)
