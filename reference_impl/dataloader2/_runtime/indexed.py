"""Shuffling and batching indices in place of items, so that a shard reads only its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from dataloader2._core.graph import walk
from dataloader2._core.objects import iterates_by_index
from dataloader2._core.torch_imports import Batcher, DataChunk, IterableWrapper, MapShuffler, Shuffler
from dataloader2._runtime.stages import STAGES, begin_shuffle, data_of
from dataloader2.datapipes.iter.blocks.indexed import GlobalShuffler
from dataloader2.datapipes.iter.util.converter import MapToIterConverter


class Indexed(NamedTuple):
    """A stream in which item k is `fetch` of key k."""

    keys: Iterator[Any]
    fetch: Callable[[Any], Any]
    data: Any  # what is looked up
    keys_at: Callable[[Sequence[int]], Iterator[Any]] | None = None  # if any position is reached at once


def is_indexed(pipe: Any) -> bool:
    """Whether the pipe only reorders and groups what it looks up in a source."""
    while type(pipe) is Shuffler or (type(pipe) is Batcher and pipe.wrapper_class is DataChunk):
        pipe = pipe.datapipe
    if type(pipe) is IterableWrapper:
        return iterates_by_index(type(pipe.iterable))
    return type(pipe) in (MapToIterConverter, MapShuffler, GlobalShuffler)


def open_indexed(pipe: Any) -> Indexed:
    kind = type(pipe)
    if kind is IterableWrapper:
        data = data_of(pipe)
        return Indexed(iter(range(len(data))), data.__getitem__, data)
    if kind is GlobalShuffler:
        order = pipe._begin_pass()
        data = order.lookup.data if type(pipe.source_datapipe) is IterableWrapper else order.lookup
        return Indexed(order.keys(range(len(data))), order.lookup.__getitem__, data, order.keys)
    if kind is MapToIterConverter or (kind is MapShuffler and not pipe._enabled):
        return Indexed(iter(pipe.indices), pipe.datapipe.__getitem__, _looked_up_in(pipe))
    if kind is MapShuffler:
        begin_shuffle(pipe)
        return Indexed(reversed(pipe._shuffled_indices), pipe.datapipe.__getitem__, _looked_up_in(pipe))
    keys, fetch, data, _ = open_indexed(pipe.datapipe)
    if kind is Batcher:
        return Indexed(
            STAGES[kind](pipe, keys), lambda batch: DataChunk([fetch(k) for k in batch.items]), data
        )
    return Indexed(STAGES[kind](pipe, keys), fetch, data)


class _Selection:
    """The indices of a map-style pipe, with the data behind them."""

    def __init__(self, indices: Any, sources: list[Any]) -> None:
        self.indices, self.sources = indices, sources

    def __len__(self) -> int:
        return len(self.indices)


def _looked_up_in(pipe: Any) -> _Selection:
    return _Selection(pipe.indices, [vars(each) for each in walk(pipe.datapipe)])
