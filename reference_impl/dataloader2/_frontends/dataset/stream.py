"""An IterableDataset as a source that gives the same stream in all the shards that divide it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any, Self

from dataloader2._core import rng
from dataloader2._core.torch_imports import IterDataPipe, worker_module
from dataloader2._frontends.dataset.handle import DatasetHandle
from dataloader2._frontends.samplers import next_items
from dataloader2.datapipes._base import Unhooked

_TO_SEED_OF_TORCH = 2**63 - 1


class Stream(Unhooked, IterDataPipe[Any]):
    """Shards keep every nth item, so they overlap unless the dataset takes the same course in all of them.

    It is therefore told that it has one worker, and runs on generators of its own: for `at_once` items at a
    time, since a swap costs more than a small item.
    """

    state_name = "Stream"

    def __init__(self, handle: DatasetHandle, at_once: int) -> None:
        self._host = handle
        self._at_once = at_once
        self._seed = 0

    def set_seed(self, seed: int) -> Self:
        self._seed = seed
        return self

    def _set_epoch(self, epoch: int) -> None:
        self._host.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._host.dataset)

    def _open(self) -> Iterator[Any]:
        private = rng.PrivateRNG()
        yield from private.in_runs(partial(self._take, private.run(self._begin)))

    def _begin(self) -> Iterator[Any]:
        with self._worker_context():
            self._host.enter()
            rng.seed_globals(self._rng_seed())  # after the hook, which runs in one epoch only
            items: Iterator[Any] = iter(self._host.dataset)
        return items

    def _take(self, items: Iterator[Any], taken: list[Any]) -> bool:
        with self._worker_context():
            taken.extend(next_items(items, self._at_once))
        return len(taken) == self._at_once

    def _worker_context(self) -> contextlib.AbstractContextManager[None]:
        return self._host.as_only_worker(self._seed & _TO_SEED_OF_TORCH)

    def _rng_seed(self) -> int:
        return self._seed


class DividedStream(Stream):
    """Of a dataset that asks `get_worker_info` and gives each worker its part."""

    state_name = "DividedStream"
    split_elsewhere = True
    rank = 0

    def _set_rank(self, rank: int, world_size: int, filtered: bool) -> None:
        self.rank = (
            0 if filtered else rank
        )  # only ranks that need no common stream get generators of their own

    def __len__(self) -> int:
        raise TypeError("A dataset that divides itself does not say how long each part is.")

    def _open(self) -> Iterator[Any]:
        if (info := worker_module._worker_info) is not None:
            # As in torch, the seed less the id is common to the workers. Here it is to the ranks too.
            worker_module._worker_info = worker_module.WorkerInfo(
                id=info.id, num_workers=info.num_workers, seed=self._seed // 4 + info.id, dataset=info.dataset
            )
        yield from super()._open()

    def _worker_context(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def _rng_seed(self) -> int:
        info = worker_module._worker_info
        return rng.mix(rng.mix(self._seed, self.rank), 0 if info is None else info.id)
