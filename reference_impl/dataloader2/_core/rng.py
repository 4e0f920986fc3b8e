"""The global generators of `random`, NumPy and torch, which users' transforms use."""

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


class PrivateRNG:
    """Inside `with`, the global generators are the loader's; outside, the caller's, undisturbed."""

    def __init__(self) -> None:
        self._python = random.getstate()
        self._torch = torch.default_generator.get_state()
        self._numpy: Any = np.random.MT19937(0)
        self._stand_in = np.random.SFC64(0)
        self._spare_normal: Any = {"has_gauss": 0}

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *exc_info: object) -> None:
        self._swap()

    def around(self, items: Iterator[Any]) -> Iterator[Any]:
        while True:
            with self:
                try:
                    item = next(items)
                except StopIteration:
                    return
            yield item

    def _swap(self) -> None:
        outgoing = random.getstate(), torch.default_generator.get_state()
        random.setstate(self._python)
        torch.default_generator.set_state(self._torch)
        self._python, self._torch = outgoing
        self._swap_numpy()

    def _swap_numpy(self) -> None:
        # Exchanging bit generators is fifty times cheaper than copying their states, but forgets the spare
        # one of a pair of normal variates. That is read and written while a small generator stands in.
        state: Any = np.random.mtrand._rand
        incoming, self._numpy = self._numpy, state._bit_generator
        state._bit_generator = self._stand_in
        spare, self._spare_normal = self._spare_normal, state.get_state(legacy=False)
        np.random.mtrand.set_bit_generator(incoming)
        if spare["has_gauss"]:
            state._bit_generator = self._stand_in
            state.set_state(spare)
            state._bit_generator = incoming
