"""From what a user names to the interpreter and variables with which it runs."""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from loaderproof._adapters import BUILT_IN
from loaderproof._adapters.loading import AdapterError
from loaderproof._harness.environments.building import Environment, packages_of, python_of
from loaderproof._harness.environments.lending import lent_folder
from loaderproof._harness.environments.naming import split_name, validate_name
from loaderproof._harness.environments.recipe import Recipe, installed_version
from loaderproof._harness.target import Target


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def resolve_target(
    name: str,
    *,
    install: bool = False,
    extras: Sequence[str] = (),
    paths: Sequence[str] = (),
    command: str = "check",
    say: Callable[[str], None] = _to_stderr,
) -> Target:
    """`name`, `install` and `extras` are `--impl`, `--install` and `--with`. Raises AdapterError.

    With no name before the `@`, or none at all, the target has no adapter.
    `paths` are further folders to import from, and `command` is the one that an error tells the user to run.
    """
    if name.partition("@")[0]:
        validate_name(name, extras=bool(extras))
    spec, python = split_name(name)
    built_in = BUILT_IN.get(spec)
    recipe = Recipe.of(built_in, extras)
    arguments = ["--impl", name]
    if python is None and recipe.everything:
        arguments += ["--install", *(word for extra in extras for word in ("--with", extra))]
        if not recipe.met_here():
            environment = Environment(recipe)
            needs = " ".join(recipe.everything)
            size = f" of about {built_in.size}" if built_in and built_in.size else ""
            if (home := environment.home) is None:
                if not (install or extras):
                    again = shlex.join(["loaderproof", command, *arguments])
                    raise AdapterError(
                        f"{spec} needs {needs}: `{again}` installs that into an environment{size}, "
                        f"and --impl {spec}@PYTHON checks the version that an interpreter of yours has."
                    )
                say(f"Installing {needs} for {spec}, once, into an environment{size} in {environment.folder}")
                home = environment.build(say)
            python = str(python_of(home))

    env = dict(built_in.env) if built_in else {}
    lent = [str(lent_folder())] if python else []
    if first := [*paths, *lent]:
        inherited = env.get("PYTHONPATH") or os.environ.get("PYTHONPATH")
        env["PYTHONPATH"] = os.pathsep.join([*first, inherited] if inherited else first)
    return Target(spec, python or sys.executable, env, tuple(arguments))


@dataclass(frozen=True)
class Availability:
    ready: bool
    version: str
    """The one installed, or else the one that `--install` would bring, if that is pinned."""


def availability(name: str) -> Availability:
    """Of a built-in implementation. Installs and imports nothing."""
    built_in = BUILT_IN[name]
    recipe = Recipe.of(built_in, ())
    path: list[str | Path] = list(sys.path)
    if not recipe.met_here():
        if (home := Environment(recipe).home) is None:
            pins = dict(each.partition("==")[::2] for each in recipe.everything)
            return Availability(False, pins.get(built_in.distribution, ""))
        path.insert(0, packages_of(home))
    return Availability(True, installed_version(built_in.distribution, path) or "")
