"""Helpers for pipes."""

import copy
import inspect
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch

from dataloader2._core.torch_imports import StreamWrapper

__all__ = ["StreamWrapper", "collate_packed", "pin_memory_fn"]


def collate_packed(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Rows of `pack` as the arguments of a transformers model, with FlashAttention's document boundaries."""
    batch: dict[str, Any] = {
        key: torch.stack([row[key] for row in rows]) for key in rows[0] if key != "num_tokens"
    }
    positions = batch["position_ids"].numpy().ravel()
    bounds = np.append(np.flatnonzero(positions == 0), len(positions)).astype(np.int32)
    for side in "qk":
        batch[f"cu_seq_lens_{side}"] = torch.tensor(bounds)
        batch[f"max_length_{side}"] = int(positions.max()) + 1
    return batch


def pin_memory_fn(data: Any, device: Any = None) -> Any:
    """Pin whatever in `data` can be pinned, keeping the types of containers where they can be rebuilt."""
    if hasattr(data, "pin_memory"):
        return data.pin_memory(device) if _takes_device(data, device) else data.pin_memory()
    pinned: Any
    if isinstance(data, Mapping):
        pinned = {key: pin_memory_fn(value, device) for key, value in data.items()}
    elif isinstance(data, Sequence) and not isinstance(data, str | bytes):
        pinned = [pin_memory_fn(value, device) for value in data]
    else:
        return data
    container: Any = type(data)
    try:
        if isinstance(data, MutableMapping):  # a copy keeps its attributes, such as a default factory
            (twin := copy.copy(data)).update(pinned)
            return twin
        return container(*pinned) if hasattr(data, "_fields") else container(pinned)
    except TypeError:
        return pinned


def _takes_device(data: Any, device: Any) -> bool:
    """A batch type written for torch has `pin_memory()`, and one for torchdata `pin_memory(device)`."""
    if isinstance(data, torch.Tensor):
        return False  # it pins for the current accelerator, and torch has deprecated the argument
    parameters = list(inspect.signature(data.pin_memory).parameters.values())
    return bool(parameters) and (device is not None or parameters[0].default is parameters[0].empty)
