"""Start the ranks of one run, and watch them until all have finished or one has not."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from loaderproof._adapters.loading import AdapterError
from loaderproof._audit.inside.part import Part, Parts, Report
from loaderproof._contract import Unsupported
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.environments import resolve_target
from loaderproof._history import Breakdown
from loaderproof._util.errors import UsageError

Reported = dict[str, Any]

_FRAMEWORKS = {"lightning": ("lightning.pytorch", "pytorch_lightning"), "accelerate": ("accelerate",)}


def servers(via: str | None, python: str | None, paths: Sequence[str] = ()) -> Harness:
    """Ranks that are forked from one server hash strings alike, and those of torchrun do not.

    So there are two, or an order that comes from a set would look the same on every rank.
    """
    if python is not None and shutil.which(os.path.expanduser(python)) is None:
        raise UsageError(f"There is no interpreter {python!r}; write --python /path/to/bin/python.")
    target = resolve_target(f"@{python}" if python else "", paths=paths)
    target = replace(target, framework=_FRAMEWORKS.get(via or "", ()))
    if (fixed := os.environ.get("PYTHONHASHSEED", "")).isdecimal():
        target = replace(target, env={**target.env, "PYTHONHASHSEED": fixed})
    try:
        return Harness(target, interpreters=1 if fixed.isdecimal() else 2)
    except AdapterError as error:
        if not target.framework or not str(error).startswith(target.framework[0]):
            raise
        fix = "install it, or name your training environment with --python"
        raise AdapterError(f"--via needs its framework, but {error}; {fix}.") from None


def run_ranks(
    harness: Harness, parts: Sequence[Part], number: int, show: Callable[[list[Reported]], None]
) -> tuple[Breakdown | None, list[Report]]:
    """`show` is given each rank's latest progress. Raises UsageError or HarnessError."""
    harness.timeout_scale, shown = parts[0].options.timeout_scale, 0

    def show_progress() -> None:
        nonlocal shown
        if shown < (shown := len(job.of(Report))):
            show(list({each.rank: each.data for each in job.of(Report) if each.kind == "progress"}.values()))

    with harness.start(Parts(parts), number) as job:
        job.wait(show_progress)
        try:
            return job.history().breakdown, sorted(job.of(Report), key=lambda each: each.rank)
        except Unsupported as refusal:
            raise UsageError(str(refusal)) from None
