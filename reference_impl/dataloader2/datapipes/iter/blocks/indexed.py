"""Shuffling and cutting into blocks, for data that can be looked up by index."""

from __future__ import annotations

import copy
import itertools
import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from dataloader2._core.graph import name_of, walk
from dataloader2._core.objects import iterates_by_index
from dataloader2._core.permutation import lazily_permuted, permuted
from dataloader2._core.protocols import Seeded, implements, is_split, is_split_elsewhere
from dataloader2._core.torch_imports import (
    IterableWrapper,
    MapDataPipe,
    MapShuffler,
    SequenceWrapper,
    Shuffler,
)
from dataloader2._state.digest import row_of
from dataloader2.datapipes._base import SameLengthPipe, Unhooked, check_positive, functional
from dataloader2.datapipes._seeded import ShufflingPipe
from dataloader2.datapipes.iter.blocks.source import BlockSource, digest_of, without_common_folder
from dataloader2.datapipes.iter.util.converter import MapToIterConverter

_MAX_LISTED = 1_000_000
_SAMPLED_ITEMS = 64


class Lookup:
    """The items of a pipe by their position."""

    def __init__(self, data: Any, indices: Sequence[Any] | None = None, *, copies: bool = False) -> None:
        self.data, self._indices, self._copies = data, indices, copies

    @classmethod
    def of(cls, pipe: Any) -> Lookup | None:
        if isinstance(pipe, MapDataPipe):
            return cls(pipe, copies=type(pipe) is SequenceWrapper)
        if type(pipe) in (MapToIterConverter, MapShuffler):
            return cls(pipe.datapipe, pipe.indices, copies=type(pipe.datapipe) is SequenceWrapper)
        if type(pipe) is IterableWrapper and iterates_by_index(type(pipe.iterable)):
            # A later pipe may change an item in place, and the next pass must not see that.
            return cls(pipe.iterable, copies=pipe.deepcopy and not isinstance(pipe.iterable, range))
        return None

    def __len__(self) -> int:
        return len(self.data if self._indices is None else self._indices)

    def __getitem__(self, position: int) -> Any:
        item = self.data[position if self._indices is None else self._indices[position]]
        if not self._copies:
            return item
        return item.clone() if hasattr(item, "untyped_storage") else copy.deepcopy(item)


@functional("global_shuffle", on=MapDataPipe)
@functional("global_shuffle")
class GlobalShuffler(Unhooked, ShufflingPipe, SameLengthPipe):
    """Shuffles all of an indexable source in constant memory. A resume goes straight to its position."""

    state_options = ("_enabled",)

    def __init__(self, datapipe: Any) -> None:
        if Lookup.of(datapipe) is None or type(datapipe) is MapShuffler:
            raise TypeError(
                f"global_shuffle needs a MapDataPipe, or an IterableWrapper of a sequence, but got "
                f"{name_of(datapipe)}. Put it directly after the source, or use shuffle."
            )
        super().__init__(MapToIterConverter(datapipe) if isinstance(datapipe, MapDataPipe) else datapipe)

    def _begin_pass(self) -> Order:
        lookup = Lookup.of(self.source_datapipe)
        assert lookup is not None
        return Order(lookup, self._generator_for_pass().getrandbits(64) if self._enabled else None)

    def _open(self) -> Iterator[Any]:
        order = self._begin_pass()
        for key in order.keys(range(len(order.lookup))):
            yield order.lookup[key]


class Order:
    """One pass of a global shuffle."""

    def __init__(self, lookup: Lookup, seed: int | None) -> None:
        self.lookup, self._seed = lookup, seed

    def keys(self, positions: Sequence[int]) -> Iterator[int]:
        if self._seed is None:
            return iter(positions)
        return lazily_permuted(positions, len(self.lookup), self._seed)


@functional("shard_blocks", on=MapDataPipe)
@functional("shard_blocks")
class BlockSharder(BlockSource):
    """In place of `sharding_filter`: ranks and workers divide blocks of `block_size` items.

    The source is indexable, or else a short one such as file names, which is listed here. A shuffle directly
    before this pipe becomes a global one.
    """

    def __init__(self, datapipe: Any, block_size: int) -> None:
        check_positive("shard_blocks", block_size=block_size)
        shuffle = type(datapipe) in (Shuffler, GlobalShuffler, MapShuffler) and datapipe._enabled
        if type(datapipe) in (Shuffler, GlobalShuffler):
            datapipe = datapipe.datapipe if type(datapipe) is Shuffler else datapipe.source_datapipe
        lookup = Lookup.of(datapipe)
        self._items = Lookup(_listed(datapipe), copies=True) if lookup is None else lookup
        self._size = block_size = operator.index(block_size)
        super().__init__(shuffle, f"{block_size} items")

    def _list_data(self) -> None:
        self._blocks, self._data = max(1, -(-len(self._items) // self._size)), _digest(self._items)

    def _read_block(self, number: int, seed: int | None) -> list[Any]:
        keys: Sequence[int] = range(len(self._items))[number * self._size : (number + 1) * self._size]
        return [
            self._items[key] for key in (keys if seed is None else permuted(keys, len(self._items), seed))
        ]


def _listed(pipe: Any) -> list[Any]:
    for each in walk(pipe):
        if implements(each, Seeded) or is_split(each) or is_split_elsewhere(each):
            raise ValueError(
                f"shard_blocks lists its source once, so {name_of(each)} cannot precede it. It shards by "
                "itself, and takes a shuffle only directly before it."
            )
    items = list(itertools.islice(pipe, _MAX_LISTED + 1))
    if len(items) > _MAX_LISTED:
        raise ValueError(
            f"shard_blocks lists a source that is not indexable, and {name_of(pipe)} gives more than "
            f"{_MAX_LISTED:,} items. Put shard_blocks earlier, after the file names, or use RowReader."
        )
    return items


def _digest(items: Lookup) -> str:
    """Of the names and sizes in a list of files, or of a few items of another list. It loads no sample."""
    data = items.data
    if not isinstance(data, list | tuple | np.ndarray | torch.Tensor):
        return digest_of(len(items))
    if all(isinstance(item, str | os.PathLike) for item in data):
        paths = [os.fspath(item) for item in data]
        sizes = [os.path.getsize(path) for path in paths if "/" in path and os.path.isfile(path)]
        return digest_of([without_common_folder(paths), sizes])
    return digest_of([len(data), [row_of(item) for item in data[:: 1 + len(data) // _SAMPLED_ITEMS]]])
