"""Behaviour of torch's that is kept, although it is seldom what the user wants."""

from __future__ import annotations

import mmap
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import DistributedSampler

from dataloader2._core.objects import reachable
from dataloader2._core.torch_imports import IterDataPipe, worker_module
from dataloader2._frontends.generators import held_generators
from dataloader2._runtime.monitor import Claim
from dataloader2._state.digest import Digest

SAME_ORDER = (
    "The DistributedSampler is still at epoch {}, so this epoch has the order of the one before. "
    "Call loader.sampler.set_epoch(epoch) before each epoch."
)
STALE_WORKERS = (
    "The dataset has changed since the persistent workers started, and they go on with their old copies. "
    "Pass persistent_workers=False, or keep what changes in a tensor after share_memory_()."
)
STALE_TENSOR = (
    "A tensor of the dataset has changed in place, but the spawned workers have copies of it, since the "
    "dataset's tensors could not all be moved into shared memory. Call share_memory_() on that tensor."
)
INSIDE_A_BATCH = (
    "The state was taken while a batch was being read from a dataset with a state_dict, so a resume skips "
    "the samples of that batch. Take it between two steps, or give the loader a worker."
)
LATE_BATCH_SIZE = (
    "The BatchSampler's batch_size changed inside an epoch, after the loader had read further ahead than "
    "torch's would. Pass prefetch_factor to have the change take effect at the same batch as in torch."
)
OWN_GENERATOR = (
    "The generator {} is not in the loader's state, so it repeats its first numbers after this resume. "
    "Give the dataset a state_dict and a load_state_dict, or use the global generators."
)
_EVERY_WORKER = (
    "Every worker reads all of {}, so unless its samples are random, each comes once for each worker. In "
    "its __iter__, keep only "
    "this worker's part, by the id and num_workers of torch.utils.data.get_worker_info(). Or use "
    "dataloader2.from_dataset, which divides the stream for you."
)


class Once:
    def __init__(self) -> None:
        self._given: set[str] = set()

    def warn(self, message: str, kind: str | None = None) -> None:
        if (kind or message) not in self._given:
            self._given.add(kind or message)
            warnings.warn(message, stacklevel=2)


def shuffles_by_epoch(sampler: Any) -> bool:
    return getattr(type(sampler), "set_epoch", None) is DistributedSampler.set_epoch and sampler.shuffle


def lost_generator(dataset: Any) -> str | None:
    """The warning for a resume of a dataset that holds a generator and has no state."""
    return next(map(OWN_GENERATOR.format, held_generators(dataset)), None)


def shares_memory(*roots: Any) -> bool:
    """Whether the training loop can reach running workers, through something such as a Value or a Queue."""
    for _, value in (each for root in roots for each in reachable(root)):
        while type(value) is np.ndarray and value.base is not None and value.flags.writeable:
            value = value.base
        if isinstance(value, memoryview | mmap.mmap):
            return True
        modules = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
        if modules & {"multiprocessing", "ctypes", "_ctypes"}:
            return True
        if isinstance(value, torch.Tensor) and value.layout is torch.strided and value.is_shared():
            return True
        if isinstance(value, np.memmap) and value.mode in ("r+", "w+"):
            return True
    return False


class WorkerInfo(worker_module.WorkerInfo):
    """Notes whether anything in this worker has asked which one it is."""

    asked = False

    def __getattribute__(self, name: str) -> Any:
        if name == "id":
            WorkerInfo.asked = True
        return super().__getattribute__(name)


class Duplicates:
    """A worker's claims on a stream. The user is warned if two workers make the same claim."""

    def __init__(self, dataset: Any, init_fn: Any, report: Callable[[Claim], None]) -> None:
        self._dataset, self._init_fn, self._report = dataset, init_fn, report
        self._warning = _EVERY_WORKER.format(type(dataset).__name__)
        self._digest: Digest | None = None
        self._done = False

    def saw(self, digest: Any) -> None:
        self._digest = digest[1]
        if digest[1].items >= 16 and any(field.pattern != "constant" for field in digest[1].fields):
            self._claim(str(digest))

    def ended(self, batches: int) -> None:
        if not batches or self._done:
            return
        told = WorkerInfo.asked or self._init_fn or isinstance(self._dataset, IterDataPipe)
        if not (told or shares_memory(self._dataset)):
            self._claim(f"whole/{batches}")
        elif self._digest and any(field.pattern != "constant" for field in self._digest.fields):
            self._claim(str(self._digest))
        self._done = True

    def _claim(self, key: str) -> None:
        self._report(Claim(key, self._warning))
