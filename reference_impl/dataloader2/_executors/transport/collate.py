"""Making `default_collate` in a worker stack straight into shared memory."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from dataloader2._core.torch_imports import (
    DataChunk,
    collate_numpy_array_fn,
    collate_tensor_fn,
    default_collate_fn_map,
)
from dataloader2._executors.transport.codec import (
    NUMPY_TYPES,
    SHARED_FROM,
    TENSOR_TYPES,
    Stack,
    is_plain,
    tensor_on,
)
from dataloader2._executors.transport.memory import Blocks

_LAYOUT = attrgetter("__class__", "dtype", "shape")
_TENSOR_LAYOUT = attrgetter("__class__", "dtype", "shape", "requires_grad", "layout")


class Stacker:
    """Gives what torch's own functions give. In a worker, those would make a file in /dev/shm a batch."""

    def __init__(self, blocks: Blocks | None, promotes: bool = True) -> None:
        """Without `promotes`, a batch is contiguous and of its first sample's type, as in a torch worker."""
        self._blocks = blocks
        self._promotes = promotes

    def tensors(self, batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
        tensors, first = list.copy(batch) if isinstance(batch, list) else list(batch), batch[0]
        if first.is_nested or first.layout is not torch.strided:
            return collate_tensor_fn(batch)  # for its error
        length, dtype = first.nbytes * len(batch), first.dtype
        if self._blocks is None or length < SHARED_FROM or not is_plain(first):
            return self._stacked(tensors)
        for tensor in tensors:
            if type(tensor) is not torch.Tensor or tensor.dtype is not dtype or tensor.requires_grad:
                return self._stacked(tensors)
        out = tensor_on(self._blocks.lend(length).data, dtype, (len(batch), *first.shape))
        return torch.stack(tensors, out=out)

    def _stacked(self, tensors: list[Any]) -> Any:
        stacked = torch.stack(tensors)
        if self._promotes:
            return stacked
        if stacked.dtype is not tensors[0].dtype:  # torch casts or refuses
            return torch.stack(tensors, out=tensors[0].new_empty(stacked.shape))
        return stacked.contiguous()

    def arrays(self, batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
        """One copy for the batch, where torch first makes a tensor of each array."""
        first = batch[0]
        length = first.nbytes * len(batch)
        if set(map(type, batch)) == {np.ndarray} and first.ndim and length and first.dtype in TENSOR_TYPES:
            if self._blocks is None or length < SHARED_FROM:
                flat = np.empty(first.size * len(batch), first.dtype)
            else:
                flat = np.frombuffer(self._blocks.lend(length).data, first.dtype)
            # Unequal arrays are left to torch, which promotes their types or says what is wrong.
            with contextlib.suppress(TypeError, ValueError):
                if len(set(map(len, batch))) == 1:
                    np.concatenate(batch, out=flat.reshape(-1, *first.shape[1:]), casting="no")
                    return torch.from_numpy(flat.reshape(len(batch), *first.shape))
        return collate_numpy_array_fn(batch, collate_fn_map=collate_fn_map)


def collate_to_send(batch: Any) -> Any:
    """`default_collate` for a batch that goes straight to the encoder, which then needs no tensor here."""
    if not issubclass(type(batch), list | tuple) or not batch:
        return default_collate(batch)
    samples = list.copy(batch) if type(batch) is DataChunk else batch  # it iterates in Python
    first = samples[0]
    kind = type(first)
    if kind is dict:
        return {key: collate_to_send([sample[key] for sample in samples]) for key in first}
    if kind is tuple and _alike(samples, len):
        return [collate_to_send(column) for column in zip(*samples, strict=True)]
    if kind is np.ndarray:
        stacks = first.ndim and first.size and first.dtype in TENSOR_TYPES and _alike(samples, _LAYOUT)
    elif kind is torch.Tensor:
        plain = is_plain(first) and first.numel() and first.dtype in NUMPY_TYPES
        stacks = plain and _alike(samples, _TENSOR_LAYOUT)
    else:
        stacks = False
    return Stack(samples) if stacks else default_collate(batch)


def _alike(samples: Any, trait: Callable[[Any], Any]) -> bool:
    try:
        return len(set(map(trait, samples))) == 1
    except (AttributeError, TypeError, RuntimeError):  # torch says what is wrong
        return False


def collate_into(blocks: Blocks | None, promotes: bool = True) -> Callable[[Any], Any]:
    """For this whole process, and only where the user has not put in functions of their own.

    Returns what may stand for `default_collate` at the very end of a worker's graph.
    """
    if default_collate_fn_map.get(torch.Tensor) is collate_tensor_fn:
        stacker = Stacker(blocks, promotes)
        default_collate_fn_map[torch.Tensor] = stacker.tensors
        if default_collate_fn_map.get(np.ndarray) is collate_numpy_array_fn:
            default_collate_fn_map[np.ndarray] = stacker.arrays
    installed = dict(default_collate_fn_map)
    as_torch_has_it = all(
        getattr(each, "__module__", "").startswith(("torch.", "dataloader2.")) for each in installed.values()
    )

    def collate_last(batch: Any) -> Any:
        unchanged = as_torch_has_it and default_collate_fn_map == installed
        return collate_to_send(batch) if unchanged else default_collate(batch)

    return collate_last
