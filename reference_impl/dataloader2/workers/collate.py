"""Making `default_collate` in a worker stack straight into shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from dataloader2._torch import collate_tensor_fn, default_collate_fn_map
from dataloader2.workers.codec import SHARED_FROM, is_plain, tensor_on
from dataloader2.workers.memory import Blocks


def collate_into(blocks: Blocks | None) -> None:
    """Take the place of torch's own stacking, which in a worker fills /dev/shm with a file for each batch."""

    def stack(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
        first = batch[0]
        if first.is_nested or first.layout is not torch.strided:
            return collate_tensor_fn(batch)  # for its error
        length, dtype = first.nbytes * len(batch), first.dtype
        if blocks is None or length < SHARED_FROM or not is_plain(first):
            return torch.stack(list(batch))
        for tensor in batch:
            if type(tensor) is not torch.Tensor or tensor.dtype is not dtype or tensor.requires_grad:
                return torch.stack(list(batch))
        out = tensor_on(blocks.lend(length).data, dtype, (len(batch), *first.shape))
        return torch.stack(list(batch), out=out)

    if default_collate_fn_map.get(torch.Tensor) is collate_tensor_fn:
        default_collate_fn_map[torch.Tensor] = stack
