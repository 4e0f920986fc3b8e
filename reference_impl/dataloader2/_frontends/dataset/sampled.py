"""The user's sampler or batch sampler, as a source that gives the same order in every shard."""

from __future__ import annotations

import copy
import random
from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from dataloader2._core import rng
from dataloader2._core.torch_imports import IterDataPipe
from dataloader2._frontends import samplers
from dataloader2._frontends.dataset.handle import DatasetHandle
from dataloader2.datapipes._base import Unhooked

_COUNTED = {
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
    list,
    range,
    tuple,
}


class Sampled(Unhooked, IterDataPipe[Any]):
    """With `whole`, a DistributedSampler stands for its whole order, which the loader then shards."""

    state_name = "Sampled"
    state_options = ("sampler_name", "dataset_size")

    def __init__(self, handle: DatasetHandle, sampler: Any, whole: bool) -> None:
        self.sampler_name = type(sampler).__name__
        self.dataset_size = len(handle.dataset) if hasattr(handle.dataset, "__len__") else None
        self._host, self._holder = handle, DatasetHandle(sampler, None)
        self._whole = whole
        self._seed = 0

    def set_seed(self, seed: int) -> Self:
        self._seed = seed
        return self

    def _set_epoch(self, epoch: int) -> None:
        self._host.set_epoch(epoch)
        for _, sampler in samplers.nested(self._holder.dataset):
            DatasetHandle(sampler, None).set_epoch(epoch)

    def _set_rank(self, rank: int, world_size: int, filtered: bool) -> None:
        for _, sampler in samplers.nested(self._holder.dataset) if world_size > 1 else ():
            ranks = sampler.num_replicas if isinstance(sampler, DistributedSampler) else 1
            if ranks > 1 and not (self._whole and ranks == world_size and samplers.is_distributed(sampler)):
                raise ValueError(
                    f"{type(sampler).__name__} divides the data over {ranks} ranks, and the loader would "
                    f"divide it again over {world_size}. Give it num_replicas=1 and rank=0, or pass "
                    "distributed=False, or use dataloader2.DataLoader."
                )

    @property
    def exact_length(self) -> bool:
        """The length of a sampler that is not torch's own is often an estimate."""
        return self.of_torch

    @property
    def of_torch(self) -> bool:
        return all(type(each) in _COUNTED for _, each in samplers.nested(self._holder.dataset))

    def check_without_ranks(self) -> None:
        for _, sampler in samplers.nested(self._holder.dataset) if self._whole else ():
            if isinstance(sampler, DistributedSampler) and sampler.num_replicas > 1:
                raise ValueError(
                    f"{type(sampler).__name__} divides the data over {sampler.num_replicas} ranks, but there "
                    "is no process group. Call init_process_group before the first epoch, or pass "
                    "distributed=False to read only what the sampler gives."
                )

    def __len__(self) -> int:
        return len(self._seeded(self._holder.dataset, []))

    def _open(self) -> Iterator[Any]:
        self._host.enter()
        private = rng.PrivateRNG()
        private.run(rng.seed_globals, self._seed)
        yield from private.in_runs(partial(rng.take_briefly, private.run(self._indices)))

    def _indices(self) -> Iterator[Any]:
        copies: list[tuple[Any, Any, set[str]]] = []
        try:
            for each in self._seeded(self._holder.dataset, copies):
                yield each.copy() if type(each) is list else each  # a sampler may fill the same list again
        finally:  # what a sampler notes in itself, such as a count of epochs, must outlast its copy
            for original, twin, replaced in copies:
                vars(original).update({k: v for k, v in vars(twin).items() if k not in replaced})

    def _seeded(self, sampler: Any, copies: list[tuple[Any, Any, set[str]]], depth: int = 0) -> Any:
        """A copy whose own generators follow from the epoch's seed, where it has any."""
        changes: dict[str, Any] = {
            name: _like(generator, rng.mix(self._seed, 64 * depth + number))
            for number, (name, generator) in enumerate(samplers.own_generators(sampler).items())
        }
        for name, inner in samplers.wrapped(sampler).items() if depth < samplers.DEPTH else ():
            if (seeded := self._seeded(inner, copies, depth + 1)) is not inner:
                changes[name] = seeded
        if samplers.is_distributed(sampler) and (self._whole or sampler.num_replicas == 1):
            sampler, changes = samplers.whole_order(sampler), {"seed": self._seed >> 1, "epoch": 0}
        if changes:
            vars(twin := copy.copy(sampler)).update(changes)
            copies.append((sampler, twin, set(changes)))
            return twin
        return sampler


def _like(generator: Any, seed: int) -> Any:
    if isinstance(generator, torch.Generator):
        return torch.Generator(generator.device).manual_seed(seed)
    if isinstance(generator, np.random.RandomState):
        return np.random.RandomState(np.random.MT19937(seed))
    return random.Random(seed) if isinstance(generator, random.Random) else np.random.default_rng(seed)
