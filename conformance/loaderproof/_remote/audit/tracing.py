"""Find out what the workers of a torch DataLoader do with random numbers."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from loaderproof._history.traits import Traits
from loaderproof._remote.audit.identity.content import Splitter, field_marks
from loaderproof._remote.audit.identity.generators import generators_of, held_by, state_of
from loaderproof._remote.audit.program import Traced

STEPS = 32
"""For each worker: enough for two to toss a coin alike only once in four billion audits."""
_INDICES = 4
_MOST_DEPTH = 16


def trace(loader: Any, indexed: bool) -> None:
    """Make `loader` yield (worker, its generators' states, batch); if `indexed`, always of the same samples.

    What then differs between two batches was drawn, from whatever generator.
    """
    settings = vars(loader)  # the loader refuses to have some of these set
    settings |= {"collate_fn": _Tracer(loader.collate_fn, loader.dataset), "_iterator": None}
    settings |= {"pin_memory": False, "in_order": True}
    if indexed:
        name = "sampler" if loader.batch_sampler is None else "batch_sampler"
        first = next(iter(settings[name]))
        if isinstance(first, list) and all(isinstance(index, int | np.integer) for index in first):
            first = list(range(min(len(first), _INDICES)))  # the same on every rank
        elif isinstance(first, int):
            first = 0
        settings[name] = [first] * (STEPS * max(loader.num_workers, 1))


def trace_dataset(loader: Any, record: Callable[[Traced], None]) -> bool:
    """For any other loader: make the user's map-style dataset in it load one sample again and again.

    False if it holds none. Only forked workers inherit this.
    """
    found = (value for _, value in held_by([("loader", loader)], _MOST_DEPTH) if _is_users_dataset(value))
    if (dataset := next(found, None)) is None:
        return False
    original, calls = type(dataset).__getitem__, Counter[int]()

    def get_item(self: Any, index: Any) -> Any:
        calls[os.getpid()] += 1
        if calls[os.getpid()] > STEPS or not isinstance(index, int | np.integer):
            return original(self, index)
        sample, worker = original(self, 0), get_worker_info()
        with contextlib.suppress(Exception):  # a sample may be of any class
            states = {name: state_of(each) for name, each in generators_of(self, None).items()}
            fields = field_marks(Splitter(Traits(batched=False)).columns(sample))
            record(Traced(0, worker.id if worker else 0, states, fields))
        return sample

    type(dataset).__getitem__ = get_item
    return True


def _is_users_dataset(value: object) -> bool:
    kind = type(value)
    if kind.__module__.partition(".")[0] in ("builtins", "dataloader2", "torch") or issubclass(
        kind, IterableDataset
    ):
        return False
    plain_class = hasattr(kind, "__getitem__") and hasattr(kind, "__len__") and not hasattr(kind, "__iter__")
    return plain_class or issubclass(kind, Dataset)


class _Tracer:
    def __init__(self, collate: Callable[[Any], Any], dataset: object) -> None:
        self._collate, self._dataset = collate, dataset
        self._generators: dict[str, Any] | None = None

    def __call__(self, samples: Any) -> tuple[int, dict[str, int], Any]:
        batch = self._collate(samples)
        if self._generators is None:
            self._generators = generators_of(self._dataset, self._collate)
        states = {name: state_of(generator) for name, generator in self._generators.items()}
        worker = get_worker_info()
        return worker.id if worker else 0, states, batch
