"""`loaderproof.assert_sound`: an audit as one call in a user's own tests."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from loaderproof._adapters.loading import AdapterError
from loaderproof._audit.command import check_folder, name_of
from loaderproof._audit.data import no_progress
from loaderproof._audit.factory.ranks import servers
from loaderproof._audit.factory.runs import FactoryRuns, validate
from loaderproof._audit.options import Options, usual_world_size
from loaderproof._audit.results import Audited
from loaderproof._harness.environments.importable import import_paths, through_file
from loaderproof._remote.audit.identity.ids import Id, names_function
from loaderproof._util.errors import UsageError
from loaderproof_reports._formats.files import InputError
from loaderproof_reports._text import printable


def assert_sound(
    factory: Callable[..., Any] | str | os.PathLike[str],
    *,
    world_size: int | None = None,
    workers: int = 2,
    id: Id | None = None,
    args: Mapping[str, Any] | None = None,
    samples: int | None = None,
    max_batches: int | None = None,
    with_replacement: bool = False,
    replicas: int = 1,
    via: str | None = None,
    python: str | os.PathLike[str] | None = None,
    timeout_scale: float = 1.0,
    nodes: int | None = None,
    evaluation: bool = False,
    held_out: Callable[..., Any] | str | None = None,
    tokens: str | None = None,
    epochs: int | None = None,
    seeds: int | None = None,
    fixed_size: bool = False,
    strict: bool = False,
) -> None:
    """Audit a factory, `file.py:factory` or a folder of records. The keywords are the command's options.

    Raises AssertionError on a finding, and also if repeats could not be checked: a test that has seen nothing
    must not pass. Raises ValueError where the command exits with 2.
    """
    __tracebackhide__ = True
    roots: list[str] = []
    try:
        options = Options(
            world_size=usual_world_size(replicas, nodes) if world_size is None else world_size,
            workers=workers,
            id=None if id is None else _spec(id, roots) if callable(id) else str(id),
            id_is_function=callable(id) or names_function(id),
            args=dict(args or {}),
            samples=samples,
            max_batches=max_batches,
            with_replacement=with_replacement,
            replicas=replicas,
            via=via,
            timeout_scale=timeout_scale,
            nodes=nodes,
            evaluation=evaluation,
            held_out=_spec(held_out, roots) if callable(held_out) else held_out,
            tokens=tokens,
            epochs=epochs,
            seeds=seeds,
            fixed_size=fixed_size,
            strict=strict,
        )
        subject = _spec(factory, roots) if callable(factory) else os.fspath(factory)
        if os.path.isdir(subject):
            audited = check_folder(Path(subject), options, no_progress)
        else:
            validate(subject, options)
            with servers(via, os.fspath(python) if python else None, [*roots, *import_paths()]) as harness:
                runs = FactoryRuns(harness, subject, options, no_progress)
                runs.perform()
            audited = [Audited.of(name_of(subject), runs.data)]
    except (AdapterError, InputError, UsageError) as error:
        raise ValueError(str(error)) from None
    text = printable("\n".join(line for each in audited for line, _ in (*each.lines(), *each.ending())))
    if unsound := [each for each in audited if each.fails or each.blind or not each.having("pass")]:
        raise AssertionError(" ".join(each.conclusion() for each in unsound) + f"\n\n{text}")
    print(text)


def _spec(function: Callable[..., Any], roots: list[str]) -> str:
    """The name by which the ranks import it. `roots` gets the folders that they need for that."""
    name = getattr(function, "__qualname__", "<>")
    file = getattr(sys.modules.get(function.__module__), "__file__", None)
    if "<" in name or file is None:
        fix = "define it at the top of a file, and give it its settings through args="
        raise UsageError(f"The ranks must import {function!r}; {fix}.")
    spec, needed = through_file(Path(file), name)
    roots += needed
    return spec
