"""A keyed permutation, which shuffles any number of items in constant memory.

Stored states rely on these orders, so they are part of the format.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dataloader2._core.rng import mix

T = TypeVar("T")

_ROUNDS = 6
# A Feistel network over a few bits is visibly biased, so short sequences are sorted by a hash instead.
_SHORT = 1 << 12
_AT_ONCE = 1 << 12


def permuted(positions: Sequence[int], length: int, seed: int) -> list[int]:
    """The indices at these positions in a shuffle of `range(length)`."""
    values: Any = np.array(positions, np.uint64)
    if length <= _SHORT:
        values = np.argsort(_hashed(np.arange(length, dtype=np.uint64), mix(seed, 0)), kind="stable")[values]
    else:
        outside = np.arange(len(values))
        while len(outside):  # the network permutes a power of four, so repeat it until a value is in range
            values[outside] = _feistel(values[outside], ((length - 1).bit_length() + 1) // 2, seed)
            outside = outside[values[outside] >= length]
    indices: list[int] = values.tolist()
    return indices


def lazily_permuted(positions: Sequence[int], length: int, seed: int) -> Iterator[int]:
    for start in range(0, len(positions), _AT_ONCE):
        yield from permuted(positions[start : start + _AT_ONCE], length, seed)


def shuffled(items: Sequence[T], seed: int) -> list[T]:
    return [items[index] for index in permuted(range(len(items)), len(items), seed)]


def _feistel(values: NDArray[np.uint64], half: int, seed: int) -> Any:
    bits, mask = np.uint64(half), np.uint64((1 << half) - 1)
    left, right = values >> bits, values & mask
    for number in range(_ROUNDS):
        left, right = right, left ^ (_hashed(right, mix(seed, number)) & mask)
    return (left << bits) | right


def _hashed(values: NDArray[np.uint64], key: int) -> Any:
    values = (values + np.uint64(key)) * np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
