"""Seeds: two streams that are a pure function of (seed, epoch, shard)."""

from __future__ import annotations

import copy
import operator

import numpy as np
import torch
import torch.distributed as dist

__all__ = ["SeedGenerator", "dist_share_seed"]

SEED_RANGE = 2**64
_NO_EPOCH = 2**32 - 1


def checked_seed(seed: int) -> int:
    """The seed as an unsigned 64-bit number; negative ones wrap."""
    seed = operator.index(seed)
    if seed >= SEED_RANGE:
        raise ValueError(f"A seed must be below 2**64, but got {seed}. Pass seed % 2**64.")
    return seed % SEED_RANGE


def draw_seed(*, advance: bool) -> int:
    """A seed from torch's global generator, so that `torch.manual_seed` governs unseeded loaders."""
    generator = torch.default_generator
    if not advance:
        generator = torch.Generator().set_state(generator.get_state())
    drawn = torch.randint(-(2**63), 2**63 - 1, (), generator=generator, device="cpu")
    return int(drawn) + 2**63


class SeedGenerator:
    """Gives a shared stream of seeds, alike in all shards, and a local one that `spawn` makes differ."""

    def __init__(self, seed: int | None = None) -> None:
        self.seed(seed)

    def seed(self, seed: int | None = None) -> None:
        """Restart both streams. None reads a seed from torch's generator without advancing it."""
        self._restart(draw_seed(advance=False) if seed is None else checked_seed(seed), epoch=0)

    def generate_shared_seed(self) -> int:
        self._shared_drawn += 1
        return self._value((), self._shared_drawn)

    def generate_seed(self) -> int:
        self._local_drawn += 1
        return self._value(self._lineage, self._local_drawn)

    def spawn(self, worker_id: int, inplace: bool = False) -> SeedGenerator:
        """Keep the shared stream where it stands, and replace the local one by its child `worker_id`."""
        if worker_id < 0:
            raise ValueError(f"worker_id must not be negative, but got {worker_id}.")
        child = self if inplace else copy.copy(self)
        child._lineage = (*self._lineage, worker_id)
        child._local_drawn = 0
        return child

    def _restart(self, seed: int, epoch: int) -> SeedGenerator:
        self._root = (seed, epoch)
        self._part = 0
        self._lineage: tuple[int, ...] = ()
        self._shared_drawn = 0
        self._local_drawn = 0
        return self

    def _for_part(self, part: int) -> SeedGenerator:
        """Both streams anew for one part of a split graph, so that two parts never shuffle alike."""
        other = copy.copy(self)
        other._part = part
        return other

    def _alike_on_ranks(self) -> SeedGenerator:
        """The local stream without the rank, for workers whose items the ranks divide only afterwards."""
        other = copy.copy(self)
        other._lineage = ()
        return other

    def _for_all_epochs(self) -> SeedGenerator:
        """Both streams anew, the same whatever the epoch."""
        other = copy.copy(self)
        other._root, other._shared_drawn, other._local_drawn = (self._root[0], _NO_EPOCH), 0, 0
        return other

    def _value(self, lineage: tuple[int, ...], count: int) -> int:
        seed, epoch = self._root
        sequence = np.random.SeedSequence(seed, spawn_key=(epoch, self._part, count, *lineage))
        return int(sequence.generate_state(1, np.uint64)[0])


def dist_share_seed(seed: int, process_group: dist.ProcessGroup | None = None) -> int:
    """Rank 0's seed, on every rank."""
    shared = torch.tensor(checked_seed(seed) - 2**63, dtype=torch.int64, device="cpu")
    dist.broadcast(shared, src=0, group=process_group)
    return int(shared) + 2**63
