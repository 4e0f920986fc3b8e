"""Result formats, DataFrames, comparisons and reports. Nothing heavy is imported until it is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loaderproof_reports._analysis.frames import Frames, load
    from loaderproof_reports._compare.comparison import Comparison, compare
    from loaderproof_reports._formats.files import InputError
    from loaderproof_reports._history import History
    from loaderproof_reports._render.report import write_report

__all__ = ["Comparison", "Frames", "History", "InputError", "compare", "load", "write_report"]

_MODULES = {
    "Comparison": "_compare.comparison",
    "Frames": "_analysis.frames",
    "History": "_history",
    "InputError": "_formats.files",
    "compare": "_compare.comparison",
    "load": "_analysis.frames",
    "write_report": "_render.report",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
