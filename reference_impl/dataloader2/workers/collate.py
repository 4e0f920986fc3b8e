"""Making `default_collate` in a worker stack straight into shared memory."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dataloader2._torch import collate_numpy_array_fn, collate_tensor_fn, default_collate_fn_map
from dataloader2.workers.codec import NUMPY_TYPES, SHARED_FROM, is_plain, tensor_on
from dataloader2.workers.memory import Blocks

_TENSOR_TYPES = set(NUMPY_TYPES.values())


class Stacker:
    """Gives what torch's own functions give. In a worker, those would make a file in /dev/shm a batch."""

    def __init__(self, blocks: Blocks | None) -> None:
        self._blocks = blocks

    def tensors(self, batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
        tensors, first = list.copy(batch) if isinstance(batch, list) else list(batch), batch[0]
        if first.is_nested or first.layout is not torch.strided:
            return collate_tensor_fn(batch)  # for its error
        length, dtype = first.nbytes * len(batch), first.dtype
        if self._blocks is None or length < SHARED_FROM or not is_plain(first):
            return torch.stack(tensors)
        for tensor in tensors:
            if type(tensor) is not torch.Tensor or tensor.dtype is not dtype or tensor.requires_grad:
                return torch.stack(tensors)
        out = tensor_on(self._blocks.lend(length).data, dtype, (len(batch), *first.shape))
        return torch.stack(tensors, out=out)

    def arrays(self, batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
        """One copy for the batch, where torch first makes a tensor of each array."""
        first = batch[0]
        length = first.nbytes * len(batch)
        if set(map(type, batch)) == {np.ndarray} and first.ndim and length and first.dtype in _TENSOR_TYPES:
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


def collate_into(blocks: Blocks | None) -> None:
    """For this whole process, and only where the user has not put in functions of their own."""
    if default_collate_fn_map.get(torch.Tensor) is collate_tensor_fn:
        stacker = Stacker(blocks)
        default_collate_fn_map[torch.Tensor] = stacker.tensors
        if default_collate_fn_map.get(np.ndarray) is collate_numpy_array_fn:
            default_collate_fn_map[np.ndarray] = stacker.arrays
