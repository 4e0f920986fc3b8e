"""Name an adapter of a test session so that another process can import it."""

import os
import sys
import sysconfig
from pathlib import Path
from typing import Any

from loaderproof._harness.environments.recipe import site_folders
from loaderproof._util.errors import UsageError


def name_of(suite: Any) -> tuple[str, list[str]]:
    """What `--impl` would be given for `suite.adapter`, and the folders from which that imports."""
    adapter = suite.adapter
    if isinstance(adapter, str | os.PathLike):
        return os.fspath(adapter), []
    # An instance has no name of its own, but the class that holds it has.
    names = [(suite.__module__, f"{suite.__qualname__}.adapter")]
    if isinstance(adapter, type):
        names.insert(0, (adapter.__module__, adapter.__qualname__))
    for module, name in names:
        file = getattr(sys.modules.get(module), "__file__", None)
        if file and "<locals>" not in name:
            return through_file(Path(file), name)
    raise UsageError(f"Other processes must import {suite.__name__}.adapter; define it outside any function.")


def through_file(file: Path, name: str) -> tuple[str, list[str]]:
    """Not by the module's `__name__`, which some of pytest's import modes make up."""
    root = file.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    if root == file.parent:
        return f"{file}:{name}", []
    module = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    return f"{module}:{name}", [] if _is_installed(str(root)) else [str(root)]


def import_paths() -> list[str]:
    """The folders that pytest and its configuration made importable."""
    scripts = os.path.dirname(os.path.abspath(sys.argv[0]))
    folders = dict.fromkeys(map(os.path.abspath, sys.path))
    return [path for path in folders if os.path.isdir(path) and path != scripts and not _is_installed(path)]


def _is_installed(folder: str) -> bool:
    homes = [sysconfig.get_path("stdlib"), *site_folders()]
    path = Path(folder)
    return path.name in ("site-packages", "dist-packages") or any(map(path.is_relative_to, homes))
