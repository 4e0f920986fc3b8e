"""What torch's DataLoader does for a dataset that is a DataPipe: it shards the graph and seeds it."""

from __future__ import annotations

from typing import Any

import torch

from dataloader2._core.topology import Topology
from dataloader2._core.torch_imports import IterDataPipe, MapDataPipe, apply_random_seed, apply_sharding


def shard(dataset: Any, topology: Topology) -> None:
    if isinstance(dataset, IterDataPipe | MapDataPipe):
        apply_sharding(dataset, topology.shards, topology.shard)


def seed(dataset: Any, shared_seed: int | None) -> None:
    if shared_seed is not None:
        apply_random_seed(dataset, torch.Generator().manual_seed(shared_seed))
