"""Turn the name of an implementation into its adapter, importing it into this process."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from loaderproof._adapters import BUILT_IN
from loaderproof._contract import Adapter
from loaderproof_reports._text import nearest, one_line

ENTRY_POINT_GROUP = "loaderproof.adapters"


class AdapterError(Exception):
    """An implementation cannot be found or imported. The message is one sentence for the user."""


def load_adapter(spec: str) -> Adapter:
    """Load a built-in name, an entry point, `module:Name`, `file.py:Name` or a DataLoader2 module."""
    try:
        return _load(spec)
    except AdapterError:
        raise
    except (Exception, SystemExit) as error:
        fix = "; add what it needs with --with REQUIREMENT" if isinstance(error, ImportError) else ""
        raise AdapterError(f"The implementation {spec!r} failed to load ({one_line(error)}){fix}.") from error


def import_place(place: str) -> ModuleType:
    """Import a module by its name or from a `.py` file, so that spawned workers can import it too."""
    if not place.endswith(".py"):
        return importlib.import_module(place)
    path = existing_file(place)
    name = path.stem.replace(".", "_")
    if (known := sys.modules.get(name)) is not None:
        if Path(getattr(known, "__file__", None) or "").resolve() == path:
            return known
        name = f"_loaderproof_{name}"
    sys.path.insert(0, str(path.parent))
    found = importlib.util.spec_from_file_location(name, path)
    assert found is not None
    assert found.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(found)
    try:
        found.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def import_named(spec: str) -> Any:
    """What `file.py:name` or `module:name` names."""
    place, _, name = spec.rpartition(":")
    found: Any = import_place(place)
    for part in name.split("."):
        if not hasattr(found, part):
            raise AdapterError(f"{place} has no {name!r}{nearest(part, dir(found))}")
        found = getattr(found, part)
    return found


def existing_file(place: str) -> Path:
    if not os.path.isfile(path := Path(place).resolve()):
        beside = [each.name for each in path.parent.glob("*.py")]
        raise AdapterError(f"There is no file {place}{nearest(path.name, beside)}")
    return path


def _load(spec: str) -> Adapter:
    from importlib.metadata import entry_points  # slow to import, and workers never need it

    if spec in BUILT_IN:
        for variable, value in BUILT_IN[spec].env.items():  # they keep the library offline
            os.environ.setdefault(variable, value)
        return _load(BUILT_IN[spec].adapter)
    if ":" in spec:
        return _instance(import_named(spec), spec)
    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if spec in plugins.names:
        return _instance(plugins[spec].load(), spec)
    if not spec.endswith(".py") and not _importable(spec):
        raise AdapterError(f"There is no implementation {spec!r}{nearest(spec, [*BUILT_IN, *plugins.names])}")
    module = import_place(spec)
    if not hasattr(module, "DataLoader2"):
        raise AdapterError(f"{spec} offers no DataLoader2; to name an adapter in it, write {spec}:ClassName.")
    from loaderproof._adapters.dataloader2_module import DataLoader2Module

    return DataLoader2Module(module.__name__)


def _importable(name: str) -> bool:
    top = name.partition(".")[0]
    return bool(top) and importlib.util.find_spec(top) is not None


def _instance(found: object, spec: str) -> Adapter:
    adapter = found() if isinstance(found, type) and issubclass(found, Adapter) else found
    if not isinstance(adapter, Adapter):
        raise AdapterError(f"{spec} is no adapter; it must be a subclass or instance of loaderproof.Adapter.")
    if type(adapter).open is Adapter.open:
        raise AdapterError(f"{spec} has no open(setup, states=None), which every adapter must define.")
    if not getattr(adapter, "name", ""):
        adapter.name = type(adapter).__name__
    return adapter
