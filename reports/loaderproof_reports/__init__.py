"""Result formats, DataFrames, comparisons and reports. Nothing heavy is imported until it is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loaderproof_reports.comparing.comparison import Comparison, compare
    from loaderproof_reports.files import InputError
    from loaderproof_reports.frames import Frames, load
    from loaderproof_reports.history import History
    from loaderproof_reports.page.report import write_report

__all__ = ["Comparison", "Frames", "History", "InputError", "compare", "load", "write_report"]

_MODULES = {
    "Comparison": "comparing.comparison",
    "Frames": "frames",
    "History": "history",
    "InputError": "files",
    "compare": "comparing.comparison",
    "load": "frames",
    "write_report": "page.report",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
