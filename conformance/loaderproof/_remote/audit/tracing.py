"""Find out what the workers of a torch DataLoader do with random numbers."""

import pickle
import random
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from loaderproof._remote.audit.identity.content import Columns
from loaderproof._remote.audit.identity.values import digest

STEPS = 32
"""For each worker: enough for two to toss a coin alike only once in four billion audits."""
_INDICES = 4
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_MOST_DEPTH = 5
_MOST_MEMBERS = 50
_MOST_OBJECTS = 5000
_MOST_FIELDS = 32


def marks(columns: Columns) -> dict[str, list[tuple[int, int]]]:
    """The size of each sample's fields, and a digest. A small one stays as it is, so that a counter shows."""
    return {
        ".".join(path): [
            (len(data), int.from_bytes(data, "little") if len(data) <= 8 else digest(data)) for data in column
        ]
        for path, column in islice(columns.items(), _MOST_FIELDS)
    }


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


class _Tracer:
    def __init__(self, collate: Callable[[Any], Any], dataset: object) -> None:
        self._collate, self._dataset = collate, dataset
        self._generators: dict[str, Any] | None = None

    def __call__(self, samples: Any) -> tuple[int, dict[str, int], Any]:
        batch = self._collate(samples)
        if self._generators is None:
            self._generators = {"random": random, "numpy.random": np.random, "torch": torch.default_generator}
            self._generators |= dict(_held(self._dataset, self._collate))
        states = {name: _state(generator) for name, generator in self._generators.items()}
        worker = get_worker_info()
        return worker.id if worker else 0, states, batch


def _state(generator: Any) -> int:
    if isinstance(generator, torch.Generator):
        return digest(generator.get_state().numpy().tobytes())
    if isinstance(generator, np.random.Generator):
        return digest(pickle.dumps(generator.bit_generator.state))
    return digest(
        pickle.dumps(generator.getstate() if hasattr(generator, "getstate") else generator.get_state())
    )


def _held(dataset: object, collate: object) -> Iterator[tuple[str, Any]]:
    """The generators that the dataset, its module or the collate function hold."""
    module = vars(sys.modules.get(type(dataset).__module__, sys))
    queue: list[tuple[str, Any, int]] = [("dataset", dataset, 0), ("collate_fn", collate, 0)]
    queue += [(name, value, 0) for name, value in module.items() if isinstance(value, _GENERATORS)]
    seen = set()
    for path, value, depth in islice(queue, _MOST_OBJECTS):
        if id(value) in seen or isinstance(value, type | type(sys) | random.SystemRandom):
            continue
        seen.add(id(value))
        if isinstance(value, _GENERATORS):
            yield path, value
        elif depth < _MOST_DEPTH:
            if isinstance(value, list | tuple):
                members = [(f"{path}[{at}]", member) for at, member in enumerate(value[:_MOST_MEMBERS])]
            else:
                named = value if isinstance(value, dict) else getattr(value, "__dict__", {})
                members = [
                    (f"{path}.{name}", member) for name, member in islice(named.items(), _MOST_MEMBERS)
                ]
            queue += [(name, member, depth + 1) for name, member in members]
