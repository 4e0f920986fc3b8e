"""Which shard a process reads. No other module asks torch.distributed for a rank."""

from __future__ import annotations

import zlib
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
        group = group.get_group() if hasattr(group, "get_group") else group  # a DeviceMesh
        return cls(dist.get_rank(group), dist.get_world_size(group), group=group)

    @property
    def has_replicas(self) -> bool:
        """Whether ranks outside the group hold the same data-parallel position, as in tensor parallelism."""
        return self.group is not None and self.world_size < dist.get_world_size()

    @property
    def group_name(self) -> str:
        """The same on the ranks of the group, and on no other."""
        return "world" if self.group is None else f"{zlib.crc32(repr(_members(self.group)).encode()):x}"

    def is_within(self, group: Any) -> bool:
        return group is None or set(_members(self.group)) <= set(_members(group))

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


def _members(group: Any) -> list[int]:
    return dist.get_process_group_ranks(group or dist.group.WORLD)


def check_group(group: Any) -> None:
    if hasattr(group, "get_group") and group.ndim != 1:
        raise ValueError(
            f"process_group needs a DeviceMesh of one dimension, but this one has {group.ndim}. "
            'Pass the data-parallel one, as in mesh["dp"], and flatten it first if there are two.'
        )
    if group is not None and not (hasattr(group, "get_group") or isinstance(group, dist.ProcessGroup)):
        raise TypeError(
            "process_group must be a ProcessGroup that this rank belongs to, or a DeviceMesh, but got "
            f"{group!r:.60}."
        )


def group_exists() -> bool:
    return dist.is_available() and dist.is_initialized()
