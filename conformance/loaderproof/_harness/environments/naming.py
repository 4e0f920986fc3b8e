"""Read what `--impl` is given, without importing any of it."""

import os
import re
import shutil
from importlib.metadata import entry_points
from importlib.util import find_spec

from loaderproof._adapters import BUILT_IN
from loaderproof._adapters.loading import ENTRY_POINT_GROUP, AdapterError, existing_file
from loaderproof_reports._text import nearest

# Both paths may hold an @, as Homebrew's python@3.12 does, so a file's name is matched first.
_FILE = re.compile(r"(.*?\.py(?::[\w.]+)?)(?:@(.*))?", re.DOTALL)


def split_name(name: str) -> tuple[str, str | None]:
    """`NAME@PYTHON` as what `load_adapter` takes and the path of the interpreter, if one is named."""
    spec, at, rest = name.partition("@")
    python = rest if at else None
    if match := _FILE.fullmatch(name):
        spec, python = os.path.expanduser(match[1]), match[2]
    if python is None:
        return spec, None
    found = shutil.which(os.path.expanduser(python))
    if found is None:
        raise AdapterError(f"There is no interpreter {python!r}; write {spec}@/path/to/bin/python.")
    return spec, os.path.abspath(found)  # not resolved: a virtual environment's python is a link


def registered_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]))


def _top_module(spec: str) -> str | None:
    """The top-level module that `spec` names, unless it is a built-in name or a file."""
    place = spec.rpartition(":")[0] or spec
    return None if spec in BUILT_IN or place.endswith(".py") else place.partition(".")[0]


def _in_current_folder(module: str) -> bool:
    return module.isidentifier() and (os.path.isdir(module) or os.path.isfile(f"{module}.py"))


def validate_name(name: str, *, extras: bool = False) -> None:
    """Refuse at once what could only fail, so that a typing error costs no run and no install."""
    spec, python = split_name(name)
    if python and extras:
        raise AdapterError(f"Nothing is installed into an interpreter of yours; drop --with or @{python}.")
    place = spec.rpartition(":")[0] or spec
    if place.endswith(".py"):
        existing_file(place)
    top = _top_module(spec)
    if top is None or python or extras or ":" in spec or spec in registered_names():
        return  # only the implementation's own interpreter can tell
    if not (top.isidentifier() and (_in_current_folder(top) or find_spec(top))):
        raise AdapterError(f"There is no implementation {spec!r}{nearest(spec, registered_names())}")
