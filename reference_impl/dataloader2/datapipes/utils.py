"""Helpers for pipes."""

from collections.abc import Mapping, Sequence
from typing import Any

from dataloader2._core.torch_imports import StreamWrapper

__all__ = ["StreamWrapper", "pin_memory_fn"]


def pin_memory_fn(data: Any, device: Any = None) -> Any:
    """Pin whatever in `data` can be pinned, keeping the types of containers where they can be rebuilt."""
    if hasattr(data, "pin_memory"):
        return data.pin_memory(device)
    pinned: Any
    if isinstance(data, Mapping):
        pinned = {key: pin_memory_fn(value, device) for key, value in data.items()}
    elif isinstance(data, Sequence) and not isinstance(data, str | bytes):
        pinned = [pin_memory_fn(value, device) for value in data]
    else:
        return data
    container: Any = type(data)
    try:
        return container(*pinned) if hasattr(data, "_fields") else container(pinned)
    except TypeError:
        return pinned
