"""Find the random number generators that loading a sample may use, and read their states."""

import pickle
import random
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch

from loaderproof._remote.audit.identity.values import digest

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_MOST_DEPTH = 5
_MOST_MEMBERS = 50
_MOST_OBJECTS = 5000


def generators_of(dataset: object, collate: object) -> dict[str, Any]:
    """The global ones, and those that the dataset, its module or the collate function hold."""
    module = vars(sys.modules.get(type(dataset).__module__, sys))
    roots = [("dataset", dataset), ("collate_fn", collate)]
    roots += [(name, value) for name, value in module.items() if issubclass(type(value), _GENERATORS)]
    held = {
        path: value for path, value in held_by(roots, _MOST_DEPTH) if issubclass(type(value), _GENERATORS)
    }
    return {"random": random, "numpy.random": np.random, "torch": torch.default_generator} | held


def state_of(generator: Any) -> int:
    if isinstance(generator, torch.Generator):
        return digest(generator.get_state().numpy().tobytes())
    if isinstance(generator, np.random.Generator):
        return digest(pickle.dumps(generator.bit_generator.state))
    return digest(
        pickle.dumps(generator.getstate() if hasattr(generator, "getstate") else generator.get_state())
    )


def held_by(roots: list[tuple[str, Any]], most_depth: int) -> Iterator[tuple[str, Any]]:
    """These objects and what they hold, nearest first, by paths such as `dataset.transform`."""
    queue = [(path, value, 0) for path, value in roots]
    seen = set()
    for path, value, depth in islice(queue, _MOST_OBJECTS):
        if id(value) in seen or isinstance(value, type | type(sys) | random.SystemRandom):
            continue
        seen.add(id(value))
        yield path, value
        if depth < most_depth:
            if isinstance(value, list | tuple):
                members = [(f"{path}[{at}]", member) for at, member in enumerate(value[:_MOST_MEMBERS])]
            else:
                named = value if isinstance(value, dict) else getattr(value, "__dict__", {})
                members = [
                    (f"{path}.{name}", member) for name, member in islice(named.items(), _MOST_MEMBERS)
                ]
            queue += [(name, member, depth + 1) for name, member in members]
