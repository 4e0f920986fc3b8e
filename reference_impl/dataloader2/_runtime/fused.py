"""Running chains of known pipes as one loop, with the loader's own `sharding_filter` among them."""

from __future__ import annotations

import itertools
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from dataloader2._core import rng
from dataloader2._core.graph import name_of, read_twice, rewire, walk
from dataloader2._core.protocols import RankBatching, Sampling, implements, is_dispatch
from dataloader2._core.torch_imports import IterableWrapper, MapShuffler, ShardingFilter
from dataloader2._plan.scopes import Scope
from dataloader2._runtime.indexed import is_indexed, open_indexed
from dataloader2._runtime.monitor import Monitor
from dataloader2._runtime.shared_rng import with_shared_rng
from dataloader2._runtime.stages import STAGES, data_of
from dataloader2._state.segments import Segment, unseen, unseen_positions
from dataloader2.datapipes._base import SameLengthPipe, Unhooked
from dataloader2.datapipes.iter.blocks.indexed import GlobalShuffler
from dataloader2.datapipes.iter.util.converter import MapToIterConverter

_KNOWN = {*STAGES, IterableWrapper, MapShuffler, MapToIterConverter, GlobalShuffler, ShardingFilter}
# Of a `cycle`. The second shows a source that carries something over from the first.
_MONITORED_PASSES = 2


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

    monitor: Monitor = field(default_factory=lambda: Monitor(lambda report: None))
    splits: dict[int, Split] = field(default_factory=dict)
    _scopes: dict[int, Scope] = field(default_factory=dict)
    _passes: Counter[str] = field(default_factory=Counter)
    _shared_seed: int | None = None
    may_swap_rng: bool = True  # False beside the caller's thread
    _latest: dict[int, object] = field(default_factory=dict)  # for a pipe with several readers, the newest

    def begin(self, scopes: dict[int, Scope], shared_seed: int | None) -> None:
        """Start an epoch. With a seed, the pipes before each split take their random numbers from it."""
        self.splits, self._scopes, self._passes, self._shared_seed = {}, scopes, Counter(), shared_seed

    def wrap_inner_chains(self, sink: Any) -> None:
        """Make pipes that are not known read their known inputs through this fuser too."""
        for pipe in read_twice(sink):
            known = pipe.source_datapipe if type(pipe) is Fused else pipe
            if type(known) in _KNOWN:
                self._latest.setdefault(id(known), None)
        wrappers: dict[int, Fused] = {}

        def wrapped(always: bool, source: Any) -> Any:
            fused = type(source) in _KNOWN or (always and type(source) is not Fused)
            return wrappers.setdefault(id(source), Fused(source, self)) if fused else source

        for pipe in walk(sink):
            if type(pipe) not in _KNOWN and type(pipe) is not Fused:
                rewire(pipe, partial(wrapped, is_dispatch(pipe)))  # a marker's input must be monitored

    def open(self, pipe: Any) -> Iterator[Any]:
        open_items = partial(self._for_one_reader if id(pipe) in self._latest else self._open, pipe)
        if id(pipe) not in self._scopes or type(pipe) is Fused:  # which comes back through `open_input`
            return open_items()
        if implements(pipe, Sampling):
            return self._monitored(pipe, open_items, pipe._sampled_dataset())
        return self._monitored(pipe, open_items)

    def open_input(self, fused: Fused) -> Iterator[Any]:
        open_items = partial(self.open, fused.source_datapipe)
        return self._monitored(fused, open_items) if id(fused) in self._scopes else open_items()

    def _monitored(
        self, pipe: Any, open_items: Callable[[], Iterator[Any]], data: Any = None
    ) -> Iterator[Any]:
        """What reaches a split: items, or keys of `data`. It is the same in every shard, and seen to be."""
        scope = self._scopes[id(pipe)]
        number = self._passes[scope.key]
        self._passes[scope.key] += 1
        if self._shared_seed is not None and scope.shares_rng and not implements(pipe, Sampling):
            seed = rng.mix(rng.mix(self._shared_seed, zlib.crc32(scope.key.encode())), number)
            items = with_shared_rng(open_items, seed, once=not self.may_swap_rng)
        else:
            items = open_items()
        if number >= _MONITORED_PASSES:
            return items
        if data is None:
            return self.monitor.stream(items, scope, number)
        return self.monitor.indexed(items, data, scope, number)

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
        mine, fetch = self._own_keys(pipe, split)
        seed = rng.mix(split.seed, split.passes)
        split.passes += 1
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

    def _own_keys(self, pipe: Any, split: Split) -> tuple[Iterator[Any], Callable[[Any], Any] | None]:
        """This shard's part of `_unseen`, from its position on."""
        source, count = pipe.source_datapipe, pipe.num_of_instances
        if type(source) is GlobalShuffler:
            return self._sought(source, split, pipe.instance_id + split.skip * count, count)
        keys, fetch = self._unseen(source, split)
        if split.skip:
            _pass_over(keys, pipe.instance_id + (split.skip - 1) * count + 1, bool(split.block) and not fetch)
        return itertools.islice(keys, count - 1 if split.skip else pipe.instance_id, None, count), fetch

    def _sought(self, source: Any, split: Split, first: int, step: int) -> tuple[Iterator[Any], Any]:
        """The same by arithmetic, which takes no longer late in an epoch."""
        keys, fetch, data, keys_at = open_indexed(source)
        assert keys_at is not None
        self.monitor.watch_generators(data)
        if id(source) in self._scopes:
            self._monitored(source, partial(iter, keys), data)
        ragged, rest = unseen_positions(len(data), split.segments, split.items_per_step)
        first_in_rest = first - len(ragged) if first > len(ragged) else (first - len(ragged)) % step
        parts = ragged[first::step], rest[first_in_rest::step]
        keys = itertools.chain.from_iterable(map(keys_at, parts))
        return zip(itertools.chain(*parts), keys, strict=True) if split.per_item else keys, fetch

    def _unseen(self, source: Any, split: Split) -> tuple[Iterator[Any], Callable[[Any], Any] | None]:
        """What reaches a filter and no earlier segment delivered: items, or keys and how to fetch them."""
        if implements(source, RankBatching):
            # Its batches depend on the ranks, so the earlier segments are counted in samples.
            segments = [replace(segment, workers=1) for segment in split.segments]
            samples = unseen(self.open(source.source_datapipe), segments, source.batch_size)
            return source._batches_for_ranks(samples), None
        by_index = is_indexed(source) and not any(id(each) in self._latest for each in walk(source))
        if by_index:
            keys, fetch, data, _ = open_indexed(source)
            self.monitor.watch_generators(data)
            if id(source) in self._scopes:
                keys = self._monitored(source, partial(iter, keys), data)
        else:
            keys, fetch = self.open(source), None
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
        return self._fuser.open_input(self)


def _wrapped(pipe: Any) -> Iterator[Any]:
    yield from data_of(pipe)


def _looked_up(pipe: Any) -> Iterator[Any]:
    keys, fetch, *_ = open_indexed(pipe)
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
