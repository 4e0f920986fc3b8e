"""Find the random number generators that loading a sample may use, and read their states."""

import copy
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
_MOST_DRAWS = 2**22
_MOVED_ON = 0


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


class Before:
    """A generator as a batch finds it."""

    def __init__(self, generator: Any) -> None:
        self._generator, self._state, self._origin = generator, state_of(generator), _origin(generator)

    def used(self) -> tuple[int, int] | None:
        """Its states before and after the batch, or None if they are equal.

        How far it has moved on in its own sequence depends on the samples, so that is left out. Only if a
        sample may have seeded it anew does the later state say which numbers were drawn.
        """
        if (after := state_of(self._generator)) == self._state:
            return None
        return self._state, _MOVED_ON if _leads_to(self._origin, _origin(self._generator)) else after


def _origin(generator: Any) -> Any:
    """What names its sequence, or else a bit generator at its place in that sequence."""
    if isinstance(generator, torch.Generator):
        return generator.initial_seed()
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return bits.state["state"].get("inc") or copy.deepcopy(bits)
    if hasattr(generator, "getstate"):
        *key, position = generator.getstate()[1]
        state = {"bit_generator": "MT19937", "state": {"key": np.array(key, np.uint32), "pos": position}}
    else:
        state = generator.get_state(legacy=False)
    bits = getattr(np.random, str(state["bit_generator"]))(0)
    bits.state = state
    return bits


def _leads_to(earlier: Any, later: Any) -> bool:
    if isinstance(earlier, int):
        return bool(earlier == later)
    wanted, drawn = later.random_raw(3), earlier.random_raw(2**12)
    for size in (2**16, *[2**18] * (_MOST_DRAWS // 2**18)):
        if any((drawn[at : at + 3] == wanted).all() for at in np.flatnonzero(drawn[:-2] == wanted[0])):
            return True
        drawn = np.concatenate([drawn[-2:], earlier.random_raw(size)])
    return False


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
