"""`loaderproof check`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from loaderproof._util.defaults import RERUNS
from loaderproof._util.errors import UsageError
from loaderproof.cli.options import DEFAULT_OUT, Impl, Install, Out, Quick, TimeoutScale, With


def check(
    impl: Impl = None,
    profile: Annotated[
        list[str] | None,
        Option("--profile", metavar="P", help="Run a profile, and fail unless it is met. Repeats."),
    ] = None,
    only: Annotated[
        list[str] | None,
        Option("--only", metavar="ID", help="Run an area, a requirement or one case. Repeats."),
    ] = None,
    quick: Quick = False,
    explore: Annotated[
        int | None,
        Option(
            metavar="N", min=1, help="Check N random setups in place of the fixed cases; shrink what fails."
        ),
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="S", help="Decides the setups of --explore. The default is a new one.")
    ] = None,
    known_failures: Annotated[
        list[Path] | None, Option(metavar="FILE", help="The failures that leave the exit code at 0. Repeats.")
    ] = None,
    write_known_failures: Annotated[
        Path | None, Option(metavar="FILE", dir_okay=False, help="Add this run's failures to such a file.")
    ] = None,
    reruns: Annotated[
        int, Option(metavar="N", min=0, max=1000, help="The most times that a failed case is run again.")
    ] = RERUNS,
    install: Install = False,
    extras: With = None,
    timeout_scale: TimeoutScale = 1.0,
    out: Out = DEFAULT_OUT,
) -> None:
    """Check implementations against the requirements. With no --impl, check the reference.

    Exits with 1 if a must or a promise is broken, 2 on wrong usage or if no case could be checked, 3 if the
    harness failed, and 130 if interrupted.
    """
    from loaderproof._harness.environments import validate_name

    names = impl or ["reference"]
    for name in names:
        validate_name(name, extras=bool(extras))
    if write_known_failures and len(names) > 1:
        raise UsageError("--write-known-failures describes one implementation; give a single --impl.")
    if seed is not None and explore is None:
        raise UsageError("--seed decides the setups of --explore; add --explore N, or leave it out.")

    from loaderproof._session.command import CheckCommand
    from loaderproof._session.known import KnownFailures
    from loaderproof._session.selection import Selection

    if write_known_failures and write_known_failures.exists():
        KnownFailures.read(write_known_failures)  # refused now, and not after the run
    selection = Selection.parse(only or (), profile or (), quick=quick)
    run = CheckCommand(
        implementations=names,
        selection=selection.exploring(explore, seed) if explore else selection,
        out=out,
        known=[KnownFailures.read(path) for path in known_failures or ()],
        write_known=write_known_failures,
        install=install,
        extras=extras or (),
        timeout_scale=timeout_scale,
        reruns=reruns,
    )
    raise typer.Exit(run.perform())
