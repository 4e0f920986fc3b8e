"""`loaderproof audit`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from loaderproof._util.errors import UsageError
from loaderproof.cli.options import DEFAULT_OUT, Out, TimeoutScale


def audit(
    subject: Annotated[
        str,
        Argument(
            metavar="FILE.py:factory|DIR",
            help="A function that returns your loader, or a folder that loaderproof.record wrote.",
        ),
    ],
    world_size: Annotated[
        int | None, Option("--world-size", metavar="R", help="Ranks to start; 2 for each replica by default.")
    ] = None,
    workers: Annotated[
        int | None, Option("--workers", metavar="W", help="The factory's num_workers; 2 by default.")
    ] = None,
    id: Annotated[
        str | None,
        Option(
            "--id",
            metavar="KEY",
            help="What a sample is known by: a key, an index, a dotted path, or file.py:function from a "
            "batch to its ids. By default, a hash of its content.",
        ),
    ] = None,
    arg: Annotated[
        list[str] | None, Option("--arg", metavar="KEY=VALUE", help="An argument for the factory. Repeats.")
    ] = None,
    samples: Annotated[
        int | None, Option("--samples", metavar="N", help="The number of samples that an epoch must hold.")
    ] = None,
    max_batches: Annotated[
        int | None,
        Option(
            "--max-batches", metavar="N", help="End each epoch here. Loss and steps are then not checked."
        ),
    ] = None,
    with_replacement: Annotated[
        bool, Option("--with-replacement", help="The loader is meant to repeat and to skip samples.")
    ] = False,
    replicas: Annotated[
        int, Option("--replicas", metavar="N", help="This many ranks are meant to get the same samples.")
    ] = 1,
    via: Annotated[
        str | None,
        Option("--via", metavar="lightning|accelerate", help="Let this framework shard the loader."),
    ] = None,
    python: Annotated[
        str | None, Option("--python", metavar="PYTHON", help="The interpreter of your training environment.")
    ] = None,
    timeout_scale: TimeoutScale = 1.0,
    out: Out = DEFAULT_OUT,
) -> None:
    """Judge your own loader on your own data: repeats, loss, steps, order and random numbers.

    Exits with 1 on a finding, 2 on wrong usage, if the loader cannot be built or if nothing could be checked,
    3 if the harness failed, and 130 if interrupted.
    """
    from loaderproof._audit.options import Options
    from loaderproof._remote.audit.identity.ids import names_function
    from loaderproof._remote.audit.program import Typed

    arguments = {}
    for pair in arg or ():
        key, equals, value = pair.partition("=")
        if not (equals and key.strip()):
            raise UsageError(f"--arg takes KEY=VALUE, not {pair!r}.")
        arguments[key.strip().replace("-", "_")] = Typed(value)
    recorded = os.path.isdir(subject)
    options = Options(
        world_size=(2 if recorded else 2 * replicas) if world_size is None else world_size,
        workers=2 if workers is None else workers,
        id=id,
        id_is_function=names_function(id),
        args=arguments,
        samples=samples,
        max_batches=None if recorded else max_batches,
        with_replacement=with_replacement,
        replicas=replicas,
        via=None if recorded else via,
        timeout_scale=timeout_scale,
    )

    from loaderproof._audit.command import audit_factory, audit_folder
    from loaderproof._util.terminal import warn

    rerun = ["loaderproof", *sys.argv[1:]]
    if not recorded:
        raise typer.Exit(audit_factory(subject, options, python, out, rerun))
    given = {"world-size": world_size, "workers": workers, "id": id, "arg": arg or None}
    given |= {"max-batches": max_batches, "via": via, "python": python}
    if idle := [f"--{flag}" for flag, value in given.items() if value is not None]:
        warn(f"A folder is audited as it was recorded, so this has no effect: {', '.join(idle)}.")
    raise typer.Exit(audit_folder(Path(subject), options, out, rerun))
