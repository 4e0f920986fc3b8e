"""Giving the pipes before a split the same random numbers in every shard, as a sampler needs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from dataloader2._core import rng

_IMMUTABLE = (type(None), int, float, str, bytes)


def with_shared_rng(open_items: Callable[[], Iterator[Any]], seed: int) -> Iterator[Any]:
    """The first item is made under generators with this seed, and the others too if it used them.

    So a source that uses none pays for no swaps. One that begins later fails the comparison of the shards.
    """
    return itertools.chain.from_iterable(_pieces(open_items, seed))


def _pieces(open_items: Callable[[], Iterator[Any]], seed: int) -> Iterator[Iterator[Any]]:
    def begin() -> tuple[Iterator[Any], list[Any], bool]:
        rng.seed_globals(seed)
        before, items = rng.snapshot(), open_items()
        head = list(itertools.islice(items, 1))
        return items, head, rng.snapshot() != before

    private = rng.PrivateRNG()
    items, head, used = private.run(begin)
    if not head:
        return
    if not used:
        yield map(list.pop, [head])  # which keeps no reference to the item
        yield items
        return
    yield iter(head)
    second: list[Any] = private.run(list, itertools.islice(items, 1))
    if second:
        yield iter(second)
        # Reading ahead would spoil the items of a source that writes each into the same object.
        reuses = _mutable_parts(head[0]) & _mutable_parts(second[0])
        yield private.around(items) if reuses else private.in_runs(partial(rng.take_briefly, items))


def _mutable_parts(item: Any) -> set[int]:
    members = item.values() if isinstance(item, dict) else item if isinstance(item, list | tuple) else ()
    return {id(part) for part in (item, *members) if not isinstance(part, _IMMUTABLE)}
