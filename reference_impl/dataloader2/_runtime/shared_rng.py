"""Giving the pipes before a split the same random numbers in every shard, as a sampler needs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from dataloader2._core import rng

_RUN_INDICES = 64


def with_shared_rng(open_items: Callable[[], Iterator[Any]], seed: int, *, once: bool) -> Iterator[Any]:
    """The first item is made under generators with this seed, and the others too if it used them.

    So a source that uses none pays for no swaps. One that begins later fails the comparison of the shards.
    `once` is for a thread beside the caller's, which may swap only while the caller waits for a first item.
    """
    return itertools.chain.from_iterable(_pieces(open_items, seed, once))


def _pieces(open_items: Callable[[], Iterator[Any]], seed: int, once: bool) -> Iterator[Iterator[Any]]:
    def begin() -> tuple[Iterator[Any], list[Any], bool]:
        rng.seed_globals(seed)
        before, items = rng.snapshot(), open_items()
        head = list(itertools.islice(items, 1))
        return items, head, rng.snapshot() != before

    private = rng.PrivateRNG(exclusive=once)
    items, head, used = private.run(begin)
    if head:
        yield map(list.pop, [head])  # which keeps no reference to the item
        yield private.in_runs(partial(_take_indices, items)) if used and not once else items


def _take_indices(items: Iterator[Any], run: list[Any]) -> bool:
    """Only numbers are read ahead: a source may close or overwrite any other item when it goes on."""
    for item in items:
        run.append(item)
        if type(item) is not int or len(run) == _RUN_INDICES:
            return True
    return False
