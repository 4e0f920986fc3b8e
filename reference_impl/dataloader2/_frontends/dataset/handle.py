"""What a dataset learns of its worker, and the hook that torch's DataLoader calls in one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from dataloader2._core.torch_imports import worker_module


class DatasetHandle:
    """Holds the user's dataset where no walk of the graph looks into it."""

    def __init__(self, dataset: Any, init_fn: Callable[[int], None] | None) -> None:
        self.dataset = dataset
        self.hook_ran = False
        self._init_fn = init_fn

    def enter(self) -> None:
        """At the start of each pass, make `get_worker_info` name the dataset. The first calls the hook."""
        if (info := worker_module._worker_info) is None:
            return
        worker_module._worker_info = self._info(info.id, info.num_workers, info.seed)
        if self._init_fn is not None and not self.hook_ran:
            self.hook_ran = True
            self._init_fn(info.id)

    @contextlib.contextmanager
    def as_only_worker(self, seed: int) -> Iterator[None]:
        info = worker_module._worker_info
        worker_module._worker_info = None if info is None else self._info(0, 1, seed)
        try:
            yield
        finally:
            worker_module._worker_info = info

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(epoch)

    def sample(self, index: int) -> Any:
        return self.dataset[index]

    def samples(self, indices: list[int]) -> Any:
        dataset = self.dataset
        at_once = getattr(dataset, "__getitems__", None)
        return at_once(indices) if at_once else [dataset[index] for index in indices]

    def _info(self, worker: int, workers: int, seed: int) -> Any:
        return worker_module.WorkerInfo(id=worker, num_workers=workers, seed=seed, dataset=self.dataset)
