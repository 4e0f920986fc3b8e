"""`loaderproof watch` puts this folder on PYTHONPATH, so every Python process of the job runs this file.

It does nothing until the process imports torch, and it must parse in any version of Python 3.
"""

import importlib.machinery
import importlib.util
import json
import os
import sys
from typing import Any

VARIABLE = "LOADERPROOF_WATCH"
_MODULES = ("torch", "accelerate.data_loader", "dataloader2", "safetensors.torch")


class _Finder:
    """Patches some modules once they have been imported, and lends the recorder to the job's interpreter."""

    def __init__(self, settings: Any) -> None:
        self._settings, self._broken = settings, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in self._settings["packages"]:
            return importlib.machinery.PathFinder.find_spec(name, [self._settings["packages"][name]])
        if name not in _MODULES:
            return None
        for finder in sys.meta_path:
            spec = (
                None if finder is self or not hasattr(finder, "find_spec") else finder.find_spec(name, path)
            )
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Patching(spec.loader, self._patch)  # type: ignore[assignment]
                return spec
        return None

    def _patch(self, module: Any) -> None:
        if self._broken:
            return
        try:
            if sys.version_info < (3, 11):  # noqa: UP036
                raise RuntimeError("it needs Python 3.11 or later")
            hooks = importlib.import_module("loaderproof._remote.audit.watching.hooks")
            hooks.patch(module, self._settings)
        except Exception as error:
            self._broken = module.__name__ == "torch"
            print("loaderproof: warning: cannot watch", module.__name__ + ":", error, file=sys.stderr)


class _Patching:
    def __init__(self, loader: Any, patch: Any) -> None:
        self._loader, self._patch = loader, patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._patch(module)


def _run_the_hidden_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if os.environ.get(VARIABLE):
        sys.meta_path.insert(0, _Finder(json.loads(os.environ[VARIABLE])))
    _run_the_hidden_sitecustomize()
