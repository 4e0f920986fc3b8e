"""The global generators of `random`, NumPy and torch, from which users' transforms draw."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

_MASK = 2**64 - 1


def mix(seed: int, number: int) -> int:
    """The seed of item or block `number`: SplitMix64, since a SeedSequence costs more than a small item."""
    value = (seed + (number + 1) * 0x9E3779B97F4A7C15) & _MASK
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & _MASK
    return value ^ (value >> 31)


def seed_globals(seed: int) -> None:
    # NumPy and torch fill the same generator from 32 bits, so each gets its own half.
    random.seed(seed)
    np.random.seed(seed >> 32)
    torch.default_generator.manual_seed(seed)


def snapshot() -> tuple[Any, ...]:
    """A value that changes whenever anything draws."""
    numpy_state: Any = np.random.get_state()
    torch_state = torch.default_generator.get_state().numpy().tobytes()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2:], torch_state


class OwnGenerators:
    """Inside `with`, the global generators are the loader's; outside, the caller's, undisturbed."""

    def __init__(self) -> None:
        self._python = random.getstate()
        self._torch = torch.default_generator.get_state()
        self._numpy: Any = np.random.MT19937(0)
        self._callers_numpy: Any = None

    def __enter__(self) -> None:
        self._callers_numpy = np.random.get_state(legacy=False)
        self._swap()

    def __exit__(self, *exc_info: object) -> None:
        self._swap()
        # Exchanging the bit generator is far cheaper than setting a state, but forgets a spare normal draw.
        if self._callers_numpy["has_gauss"]:
            np.random.set_state(self._callers_numpy)

    def around(self, items: Iterator[Any]) -> Iterator[Any]:
        while True:
            with self:
                try:
                    item = next(items)
                except StopIteration:
                    return
            yield item

    def _swap(self) -> None:
        outgoing = random.getstate(), torch.default_generator.get_state(), np.random.get_bit_generator()
        random.setstate(self._python)
        torch.default_generator.set_state(self._torch)
        np.random.set_bit_generator(self._numpy)
        self._python, self._torch, self._numpy = outgoing
