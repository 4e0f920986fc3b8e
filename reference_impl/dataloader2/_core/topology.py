"""Which shard a process reads. No other module asks torch.distributed for a rank."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch.distributed as dist


@dataclass(frozen=True)
class Topology:
    """One worker of one data-parallel rank. A rank with no workers counts as having one."""

    rank: int = 0
    world_size: int = 1
    worker: int = 0
    workers: int = 1
    group: Any = field(default=None, compare=False)  # the data-parallel group; None for the default one

    @classmethod
    def of(cls, group: Any = None) -> Topology:
        if not group_exists():
            raise RuntimeError(
                "Torch Distributed is required to be initialized: "
                "call torch.distributed.init_process_group before iterating the loader."
            )
        return cls(dist.get_rank(group), dist.get_world_size(group), group=group)

    def of_worker(self, worker: int, workers: int) -> Topology:
        """Without the group, which cannot leave this process."""
        return Topology(self.rank, self.world_size, worker, workers)

    @property
    def shard(self) -> int:
        # Ranks vary fastest, so that they differ by one item at most whatever the number of workers.
        return self.worker * self.world_size + self.rank

    @property
    def shards(self) -> int:
        return self.world_size * self.workers


def group_exists() -> bool:
    return dist.is_available() and dist.is_initialized()
