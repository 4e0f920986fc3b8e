"""The batches of indices that a map-style dataset is read by."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from dataloader2._core.torch_imports import IterDataPipe
from dataloader2._frontends.dataset.handle import DatasetHandle
from dataloader2.datapipes._base import Pipe, Unhooked, length_of

_INTS_AT_ONCE = 4096


class Indices(Unhooked, IterDataPipe[int]):
    """A dataset's indices, in order or permuted. An array of them takes a fifth of a list's memory."""

    state_name = "Indices"
    state_options = ("_enabled",)
    exact_length = True

    def __init__(self, handle: DatasetHandle, shuffle: bool) -> None:
        self.size = len(handle.dataset)
        self._host = handle
        self._enabled = shuffle
        self._seed = 0

    def set_seed(self, seed: int) -> Self:
        self._seed = seed
        return self

    def _sampled_dataset(self) -> Any:
        return self._host.dataset

    def _set_epoch(self, epoch: int) -> None:
        self._host.set_epoch(epoch)

    def __len__(self) -> int:
        return self.size

    def _open(self) -> Iterator[int]:
        # As in torch, a length that a worker's hook has changed does not count.
        if not self._host.hook_ran and (size := len(self._host.dataset)) != self.size:
            raise RuntimeError(
                f"The dataset had {self.size} samples when the loader was built, and now has {size}. "
                "Call from_dataset again after changing its length."
            )
        self._host.enter()
        if not self._enabled:
            return iter(range(self.size))
        # NumPy keeps the stream of RandomState fixed across its releases, which a stored state relies on.
        order = np.random.RandomState(np.random.MT19937(self._seed)).permutation(self.size)
        parts = (order[start : start + _INTS_AT_ONCE] for start in range(0, self.size, _INTS_AT_ONCE))
        return itertools.chain.from_iterable(part.tolist() for part in parts)


class RankBatcher(Unhooked, Pipe):
    """Batches as DistributedSampler cuts them, one for each rank in turn, for a `sharding_filter` to split.

    So a rank has one short batch at most, and its batches do not depend on the number of workers.
    """

    state_name = "RankBatcher"
    state_options = ("batch_size", "drop_last")
    exact_length = True

    def __init__(self, source_datapipe: Any, batch_size: int, drop_last: bool) -> None:
        super().__init__(source_datapipe)
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.world_size = 1

    @property
    def samples_per_output(self) -> int:
        return self.batch_size

    def _set_rank(self, rank: int, world_size: int, filtered: bool) -> None:
        self.world_size = world_size

    def _batches_for_ranks(self, items: Iterator[Any]) -> Iterator[list[Any]]:
        ranks, least = self.world_size, self.batch_size if self.drop_last else 1
        while step := list(itertools.islice(items, ranks * self.batch_size)):
            for rank in range(ranks):
                if len(batch := step[rank::ranks]) >= least:
                    yield batch

    def __len__(self) -> int:
        steps, rest = divmod(length_of(self.source_datapipe), self.world_size * self.batch_size)
        if self.drop_last:
            rest = max(0, rest - self.world_size * (self.batch_size - 1))
        return steps * self.world_size + min(rest, self.world_size)

    def _open(self) -> Iterator[list[Any]]:
        return self._batches_for_ranks(iter(self.source_datapipe))
