"""An IterableDataset as a source that gives the same stream in all the shards that divide it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, Self

from dataloader2._torch import IterDataPipe, worker_module
from dataloader2.datapipes._base import Unhooked
from dataloader2.dataset.host import Host
from dataloader2.running import draws

_TO_SEED_OF_TORCH = 2**63 - 1


class Stream(Unhooked, IterDataPipe[Any]):
    """Shards keep every nth item, so they overlap unless the dataset takes the same course in all of them.

    It is therefore told that it has one worker, and runs on generators of its own: for `at_once` items at a
    time, since a swap costs more than a small item.
    """

    def __init__(self, host: Host, at_once: int) -> None:
        self._host = host
        self._at_once = at_once
        self._seed = 0

    def set_seed(self, seed: int) -> Self:
        self._seed = seed
        return self

    def __len__(self) -> int:
        return len(self._host.dataset)

    def _open(self) -> Iterator[Any]:
        own = draws.OwnGenerators()
        with own, self._scene():
            self._host.enter()
            draws.seed_globals(self._seed_of_draws())  # after the hook, which runs in one epoch only
            items = iter(self._host.dataset)
        while True:
            taken: list[Any] = []
            try:
                with own, self._scene():
                    taken.extend(itertools.islice(items, self._at_once))
            except Exception:
                yield from taken
                raise
            yield from taken
            if len(taken) < self._at_once:
                return

    def _scene(self) -> contextlib.AbstractContextManager[None]:
        return self._host.as_only_worker(self._seed & _TO_SEED_OF_TORCH)

    def _seed_of_draws(self) -> int:
        return self._seed


class DividedStream(Stream):
    """Of a dataset that asks `get_worker_info` and gives each worker its part."""

    stands_for_split = True
    rank = 0  # set only if it divides itself over ranks too, and so may draw apart on each

    def __len__(self) -> int:
        raise TypeError("A dataset that divides itself does not say how long each part is.")

    def _open(self) -> Iterator[Any]:
        if (info := worker_module._worker_info) is not None:
            # As in torch, the seed less the id is common to the workers. Here it is to the ranks too.
            worker_module._worker_info = worker_module.WorkerInfo(
                id=info.id, num_workers=info.num_workers, seed=self._seed // 4 + info.id, dataset=info.dataset
            )
        yield from super()._open()

    def _scene(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def _seed_of_draws(self) -> int:
        info = worker_module._worker_info
        return draws.mix(draws.mix(self._seed, self.rank), 0 if info is None else info.id)
