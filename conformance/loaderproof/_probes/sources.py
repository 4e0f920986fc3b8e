"""Sources that are more than a fixed list: a stream, and a dataset that changes with the epoch."""

import os
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from loaderproof._probes.samples import Samples, make_sample

STREAMS = {
    "plain": "is the same everywhere",
    "timed": "is the same everywhere but for a timestamp and a process id",
    "random": "shuffles itself with `random`",
    "numpy": "shuffles itself with NumPy's global generator",
    "torch": "shuffles itself with torch's global generator",
    "unseeded": "shuffles itself with an unseeded generator",
    "by-rank": "already splits itself by rank",
    "by-worker": "already splits itself by worker",
}
IDS_PER_EPOCH = 1000


@dataclass(frozen=True, kw_only=True)
class Stream:
    """It has no index and no length. `kind` is a key of `STREAMS`."""

    size: int
    kind: str
    rank: int
    world_size: int

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for sample in map(make_sample, self._ids()):
            yield (
                sample | {"read_at": time.time(), "read_by": os.getpid()} if self.kind == "timed" else sample
            )

    def _ids(self) -> list[int]:
        import numpy as np
        import torch

        ids = list(range(self.size))
        if self.kind in ("random", "unseeded"):
            (random.shuffle if self.kind == "random" else random.Random().shuffle)(ids)
        elif self.kind in ("numpy", "torch"):
            ids = (np.random.permutation if self.kind == "numpy" else torch.randperm)(self.size).tolist()
        elif self.kind == "by-rank":
            ids = ids[self.rank :: self.world_size]
        elif self.kind == "by-worker" and (worker := torch.utils.data.get_worker_info()):
            ids = ids[worker.id :: worker.num_workers]
        return ids


@dataclass(eq=False)
class EpochSamples:
    """Its ids show which epoch the copy that made them was last told."""

    size: int
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> dict[str, Any]:
        return Samples(self.size, IDS_PER_EPOCH * self.epoch)[index]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(self.size))
