"""A conformance suite for data loaders.

Every spawned worker imports this module, so it imports the standard library alone.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from loaderproof._adapters.loading import load_adapter
from loaderproof._contract import Adapter, Packing, Promises, Reader, Setup, Unsupported

if TYPE_CHECKING:
    from loaderproof._audit.asserting import assert_sound
    from loaderproof._remote.audit.recording.wrapper import record

__all__ = [
    "Adapter",
    "Packing",
    "Promises",
    "Reader",
    "Setup",
    "Unsupported",
    "assert_sound",
    "load_adapter",
    "record",
]

_ON_FIRST_USE = {"assert_sound": "_audit.asserting", "record": "_remote.audit.recording.wrapper"}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
