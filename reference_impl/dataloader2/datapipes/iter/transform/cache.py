"""Keeping a pass in memory."""

from __future__ import annotations

import copy
import math
import sys
import threading
import warnings
from collections import UserDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dataloader2._core import rng
from dataloader2._core.graph import walk
from dataloader2._core.open_files import file_name, find_stream
from dataloader2._core.protocols import Seeded, implementing
from dataloader2.datapipes._base import Pipe, functional, length_of


@dataclass
class _Held:
    """No container, so that a walk of the graph does not search it."""

    items: list[Any] = field(default_factory=list)
    drew: bool = False  # whether making them drew from the global generators


@functional("in_memory_cache")
class InMemoryCacheHolder(Pipe):
    """Gives its first whole pass again from memory, unless that took more than `size` megabytes.

    A resume finds the cache empty. So a loader seeds all that precedes it alike in every epoch.
    """

    def __init__(self, source_dp: Any, size: float | None = None) -> None:
        super().__init__(source_dp)
        self.size = size
        self._seeded_sources = len(implementing(walk(source_dp), Seeded))
        self._fill_seed: int | None = None
        self._held: _Held | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self._state_without("_held")

    def _set_fill_seed(self, seed: int) -> None:
        """Take the seed for filling the cache, and forget what another seed had decided."""
        in_reach = len(implementing(walk(self), Seeded))
        if in_reach < self._seeded_sources:
            warnings.warn(
                "in_memory_cache is filled anew in every epoch, since another process shuffles its items. "
                "Put the cache before the shuffle.",
                stacklevel=2,
            )
            self._held = None
        elif self._held is not None and seed != self._fill_seed and (in_reach or self._held.drew):
            self._held = None
        self._fill_seed = seed

    def __iter__(self) -> Iterator[Any]:
        if self._held is not None:
            yield from map(unshared, self._held.items)
            return
        held, room = _Held(), math.inf if self.size is None else self.size * 2**20
        for item in self._fresh(held):
            if not held.items and (stream := find_stream(item, in_memory=True)) is not None:
                raise TypeError(
                    f"in_memory_cache cannot keep the open file {file_name(stream)}, which gives its content "
                    "only once. Read it before the cache, with .read_from_stream() or a parser."
                )
            if room >= 0:
                held.items.append(item)
                room -= 0 if self.size is None else _size_of(item)
                if room < 0:
                    warnings.warn(
                        f"in_memory_cache keeps nothing: size={self.size} MB is too small.", stacklevel=2
                    )
                    del held.items[1:]
            yield unshared(item)
        self._held = held if room >= 0 else None

    def __len__(self) -> int:
        return length_of(self.source_datapipe) if self._held is None else len(self._held.items)

    def _fresh(self, held: _Held) -> Iterator[Any]:
        # On another thread, a swap would take the generators from under the main one.
        if self._fill_seed is None or threading.current_thread() is not threading.main_thread():
            return map(unshared, self.source_datapipe)
        return _with_private_rng(self.source_datapipe, self._fill_seed, held)


def _with_private_rng(source: Any, seed: int, held: _Held) -> Iterator[Any]:
    """Pipes after the cache then get the same random numbers, whether it is full or filling."""
    private = rng.PrivateRNG()
    private.run(rng.seed_globals, seed)
    before, items = private.run(rng.snapshot), map(unshared, private.run(iter, source))
    yield from private.in_runs(partial(rng.take_briefly, items))
    held.drew = private.run(rng.snapshot) != before


def unshared(item: Any) -> Any:
    """A cache keeps its own copy, since `map` with an `input_col` writes into the dict or list it gets."""
    return copy.copy(item) if isinstance(item, dict | list | UserDict) else item


def _size_of(item: Any, depth: int = 8) -> int:
    if isinstance(item, dict | list | tuple) and depth:
        members = item.values() if isinstance(item, dict) else item
        return sys.getsizeof(item) + sum(_size_of(member, depth - 1) for member in members)
    return max(sys.getsizeof(item), getattr(item, "nbytes", 0))
