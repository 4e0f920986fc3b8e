"""What an environment is to hold, and the name under which it is cached."""

import hashlib
import os
import site
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from loaderproof._adapters import BuiltIn
from loaderproof._adapters.loading import AdapterError
from loaderproof._harness.environments.cache import digest

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_ARCHIVES = (".whl", ".tar.gz", ".zip")


@dataclass(frozen=True)
class Recipe:
    requires: tuple[str, ...]
    no_deps: tuple[str, ...] = ()
    own_torch: bool = False

    @classmethod
    def of(cls, built_in: BuiltIn | None, extras: Sequence[str]) -> Self:
        """An extra replaces the built-in's requirement of that name, which is how to try another version."""
        added = [_checked(extra.strip()) for extra in extras]
        if built_in is None:
            return cls(tuple(sorted(set(added))))
        replacing = {name: extra for extra in added if (name := _name(extra))}
        no_deps = {replacing.get(_name(each), each) for each in built_in.no_deps}
        requires = {replacing.get(_name(each), each) for each in built_in.requires} | set(added) - no_deps
        return cls(tuple(sorted(requires)), tuple(sorted(no_deps)), built_in.own_torch)

    @property
    def everything(self) -> tuple[str, ...]:
        return self.requires + self.no_deps

    @property
    def borrowed_torch(self) -> str | None:
        """The version of the installed torch, to which pip is held unless the recipe names its own."""
        return (
            None if self.own_torch or "torch" in map(_name, self.everything) else installed_version("torch")
        )

    @property
    def key(self) -> str:
        borrowed = [] if self.own_torch else [*site_folders(), self.borrowed_torch]
        local = [_fingerprint(Path(each)) for each in self.everything if os.path.isabs(each)]
        return digest(self.requires, self.no_deps, sys.base_prefix, sys.version, borrowed, local)

    def met_here(self) -> bool:
        """Whether this interpreter has it all already."""
        return all(map(_installed, self.everything))


def site_folders() -> list[str]:
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [folder for folder in (*user, *site.getsitepackages()) if os.path.isdir(folder)]


def installed_version(name: str, path: Iterable[str | Path] | None = None) -> str | None:
    found = distributions(name=name, path=sys.path if path is None else list(map(str, path)))
    return next((each.version for each in found), None)


def _parse(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def _name(text: str) -> str:
    parsed = _parse(text)
    return canonicalize_name(parsed.name) if parsed else ""


def _checked(extra: str) -> str:
    """As pip does, take a bare word for a name even if a folder has it."""
    if "://" in extra and not extra.startswith("-"):
        return extra
    if _parse(extra) and not extra.endswith(_ARCHIVES):
        return extra
    if extra and os.path.exists(path := os.path.expanduser(extra)):
        return os.path.abspath(path)
    raise AdapterError(
        f"--with {extra!r} is neither a requirement, as in 'grain==0.2.19', nor a path or a URL."
    )


def _installed(text: str) -> bool:
    wanted = _parse(text)
    if wanted is None or wanted.url or wanted.extras:
        return False
    if wanted.marker and not wanted.marker.evaluate():
        return True
    found = installed_version(wanted.name)
    return found is not None and wanted.specifier.contains(found, prereleases=True)


def _fingerprint(path: Path) -> list[str]:
    """A rebuilt wheel is another requirement. A folder is installed editable, so only its metadata counts."""
    files = [path / name for name in _PROJECT_FILES] if path.is_dir() else [path]
    return [hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file()]
