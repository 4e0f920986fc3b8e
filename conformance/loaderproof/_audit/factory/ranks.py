"""Start the ranks of one run, and watch them until all have finished or one has not."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from loaderproof._adapters.loading import AdapterError
from loaderproof._contract import Unsupported
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.environments import resolve_target
from loaderproof._history import History
from loaderproof._remote.audit.program import AuditProgram, Progress
from loaderproof._util.errors import UsageError

_FRAMEWORKS = {"lightning": ("lightning.pytorch", "pytorch_lightning"), "accelerate": ("accelerate",)}


def servers(via: str | None, python: str | None, paths: Sequence[str] = (), interpreters: int = 2) -> Harness:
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
        return Harness(target, interpreters=1 if fixed.isdecimal() else interpreters)
    except AdapterError as error:
        if not target.framework or not str(error).startswith(target.framework[0]):
            raise
        fix = "install it, or name your training environment with --python"
        raise AdapterError(f"--via needs its framework, but {error}; {fix}.") from None


def run_ranks(
    harness: Harness, program: AuditProgram, repeat: int, show: Callable[[list[Progress]], None]
) -> History[Any]:
    """`show` is given each rank's latest progress. Raises UsageError or HarnessError."""
    shown = 0

    def show_progress() -> None:
        nonlocal shown
        if shown < (shown := len(job.of(Progress))):
            show(list({each.rank: each for each in job.of(Progress)}.values()))

    with harness.start(program, repeat, hash_alike=program.plan.hash_alike) as job:
        job.wait(show_progress)
        try:
            return job.history()
        except Unsupported as refusal:
            raise UsageError(str(refusal)) from None
