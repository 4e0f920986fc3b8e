"""Running chains of known pipes as one loop, with the loader's own `sharding_filter` among them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from dataloader2._core import rng
from dataloader2._core.graph import name_of, read_twice, rewire, walk
from dataloader2._core.protocols import RankBatching, implements
from dataloader2._core.torch_imports import IterableWrapper, MapShuffler, ShardingFilter
from dataloader2._runtime.indexed import is_indexed, open_indexed
from dataloader2._runtime.stages import STAGES, data_of
from dataloader2._state.segments import Segment, unseen
from dataloader2.datapipes._base import SameLengthPipe, Unhooked
from dataloader2.datapipes.iter.util.converter import MapToIterConverter

_KNOWN = {*STAGES, IterableWrapper, MapShuffler, MapToIterConverter, ShardingFilter}


class SourceUsedRNG(Exception):
    """Pipes before the filter used the global generators while a resume passed over their items."""


@dataclass
class Split:
    """What a `sharding_filter` does in this epoch besides keeping its shard."""

    segments: tuple[Segment, ...] = ()
    items_per_step: int = 1
    skip: int = 0  # items of this shard to pass over; a whole number of blocks
    block: int = 0  # reseed the global generators every so many items of this shard; 0 for never
    per_item: bool = False  # reseed them for every item, by its index in the whole epoch
    seed: int = 0
    passes: int = 0


@dataclass
class Fuser:
    """Opens the pipes of one graph."""

    splits: dict[int, Split] = field(default_factory=dict)
    _latest: dict[int, object] = field(default_factory=dict)  # for a pipe with several readers, the newest

    def wrap_inner_chains(self, sink: Any) -> None:
        """Make pipes that are not known read their known inputs through this fuser too."""
        for pipe in read_twice(sink):
            known = pipe.source_datapipe if type(pipe) is Fused else pipe
            if type(known) in _KNOWN:
                self._latest.setdefault(id(known), None)
        wrappers: dict[int, Fused] = {}

        def wrapped(source: Any) -> Any:
            return wrappers.setdefault(id(source), Fused(source, self)) if type(source) in _KNOWN else source

        for pipe in walk(sink):
            if type(pipe) not in _KNOWN and type(pipe) is not Fused:
                rewire(pipe, wrapped)

    def open(self, pipe: Any) -> Iterator[Any]:
        return self._for_one_reader(pipe) if id(pipe) in self._latest else self._open(pipe)

    def _for_one_reader(self, pipe: Any) -> Iterator[Any]:
        """torch's rule. Two passes at once would shuffle apart, and a `zip` of them pair the wrong items."""
        reader = self._latest[id(pipe)] = object()
        for item in self._open(pipe):
            yield item
            if self._latest[id(pipe)] is not reader:
                raise RuntimeError(
                    "This iterator has been invalidated because another iterator has been created from the "
                    f"same {name_of(pipe)}. To read one pipe twice at once, use `fork`."
                )

    def _open(self, pipe: Any) -> Iterator[Any]:
        kind = type(pipe)
        if kind in STAGES:
            return STAGES[kind](pipe, self.open(pipe.datapipe))
        if kind is ShardingFilter:
            return self._shard(pipe, self.splits.get(id(pipe)) or Split())
        if kind is IterableWrapper:
            return _wrapped(pipe)
        if kind in (MapShuffler, MapToIterConverter):
            return _looked_up(pipe)
        unknown: Iterator[Any] = iter(pipe)
        return unknown

    def _shard(self, pipe: Any, split: Split) -> Iterator[Any]:
        count = pipe.num_of_instances
        keys, fetch = self._unseen(pipe.source_datapipe, split)
        seed = rng.mix(split.seed, split.passes)
        split.passes += 1
        if split.skip:
            _pass_over(keys, pipe.instance_id + (split.skip - 1) * count + 1, bool(split.block) and not fetch)
        mine = itertools.islice(keys, count - 1 if split.skip else pipe.instance_id, None, count)
        if split.per_item:
            for index, key in mine:
                rng.seed_globals(rng.mix(seed, index))
                yield fetch(key) if fetch else key
            return
        for block in _blocks(mine, split, seed):
            if fetch:
                for key in block:
                    yield fetch(key)
            else:
                yield from block

    def _unseen(self, source: Any, split: Split) -> tuple[Iterator[Any], Callable[[Any], Any] | None]:
        """What reaches a filter and no earlier segment delivered: items, or keys and how to fetch them."""
        if implements(source, RankBatching):
            # Its batches depend on the ranks, so the earlier segments are counted in samples.
            segments = [replace(segment, workers=1) for segment in split.segments]
            samples = unseen(self.open(source.source_datapipe), segments, source.batch_size)
            return source._batches_for_ranks(samples), None
        by_index = is_indexed(source) and not any(id(each) in self._latest for each in walk(source))
        keys, fetch = open_indexed(source) if by_index else (self.open(source), None)
        return unseen(
            enumerate(keys) if split.per_item else keys, split.segments, split.items_per_step
        ), fetch


class Fused(Unhooked, SameLengthPipe):
    """Stands between a pipe that is not known and its known source."""

    inputs_per_output = 1

    def __init__(self, source_datapipe: Any, fuser: Fuser) -> None:
        super().__init__(source_datapipe)
        self._fuser = fuser

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "source_datapipe" or name in self.functions:
            return super().__getattr__(name)
        return getattr(self.source_datapipe, name)

    def _open(self) -> Iterator[Any]:
        return self._fuser.open(self.source_datapipe)


def _wrapped(pipe: Any) -> Iterator[Any]:
    yield from data_of(pipe)


def _looked_up(pipe: Any) -> Iterator[Any]:
    keys, fetch = open_indexed(pipe)
    for key in keys:
        yield fetch(key)


def _pass_over(items: Iterator[Any], count: int, rng_matters: bool) -> None:
    before = rng.snapshot() if rng_matters else None
    next(itertools.islice(items, count - 1, None), None)
    if rng_matters and rng.snapshot() != before:
        raise SourceUsedRNG


def _blocks(items: Iterator[Any], split: Split, seed: int) -> Iterator[Iterator[Any]]:
    if not split.block:
        yield items
        return
    for number in itertools.count(split.skip // split.block):
        rng.seed_globals(rng.mix(seed, number))
        first = list(itertools.islice(items, 1))
        if not first:
            return
        yield itertools.chain(first, itertools.islice(items, split.block - 1))
