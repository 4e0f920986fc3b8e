"""Batches of items that are alike in length."""

from __future__ import annotations

import heapq
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dataloader2._core.torch_imports import DataChunk
from dataloader2.datapipes._base import Pipe, check_positive, functional, length_of
from dataloader2.datapipes._seeded import ShufflingPipe


def _runs(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    items = iter(items)
    while run := list(itertools.islice(items, size)):
        yield run


def _shuffled_in_runs(items: Iterable[Any], size: int, generator: random.Random) -> Iterator[Any]:
    for run in _runs(items, size):
        yield from generator.sample(run, len(run))


def _shuffled_in_buffer(items: Iterable[Any], size: int, generator: random.Random) -> Iterator[Any]:
    items = iter(items)
    buffer = list(itertools.islice(items, size))
    for item in items:
        slot = generator.randrange(size)
        yield buffer[slot]
        buffer[slot] = item
    yield from generator.sample(buffer, len(buffer))


@functional("in_batch_shuffle")
class InBatchShuffler(ShufflingPipe):
    """Each batch with its items in a random order."""

    restartable = True
    state_options = ("_enabled",)

    def __init__(self, datapipe: Any) -> None:
        super().__init__(datapipe)

    def __iter__(self) -> Iterator[Any]:
        if not self._enabled:
            yield from self.source_datapipe
            return
        generator = self._generator_for_pass()
        for batch in self.source_datapipe:
            yield DataChunk(generator.sample(list(batch), len(batch)))

    def __len__(self) -> int:
        return length_of(self.source_datapipe)


@functional("bucketbatch")
class BucketBatcher(ShufflingPipe):
    """Cuts batches from buckets of `batch_num` batches, each of which `sort_key` gets and returns sorted.

    Items are first shuffled among `bucket_num` buckets, and sorted batches are shuffled again. With
    `use_in_batch_shuffle` both shuffles keep to consecutive runs, and without it they go through a buffer.
    """

    restartable = True
    state_options = ("batch_size", "drop_last", "_enabled", "batch_num", "bucket_num", "use_in_batch_shuffle")

    def __init__(
        self,
        datapipe: Any,
        batch_size: int,
        drop_last: bool = False,
        batch_num: int = 100,
        bucket_num: int = 1,
        sort_key: Callable[[Any], Iterable[Any]] | None = None,
        use_in_batch_shuffle: bool = True,
    ) -> None:
        check_positive("bucketbatch", batch_size=batch_size, batch_num=batch_num, bucket_num=bucket_num)
        super().__init__(datapipe)
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.batch_num = batch_num
        self.bucket_num = bucket_num
        self.sort_key = sort_key
        self.use_in_batch_shuffle = use_in_batch_shuffle

    @property
    def samples_per_output(self) -> int:
        return self.batch_size

    def __iter__(self) -> Iterator[Any]:
        items, bucket_size = self.source_datapipe, self.batch_size * self.batch_num
        generator = self._generator_for_pass() if self._enabled else None
        shuffled = _shuffled_in_runs if self.use_in_batch_shuffle else _shuffled_in_buffer
        if generator and (self.sort_key is None or self.bucket_num > 1):
            items = shuffled(items, bucket_size * self.bucket_num, generator)
        if self.sort_key is not None:
            items = (item for bucket in _runs(items, bucket_size) for item in self._sorted(bucket))
        least = self.batch_size if self.drop_last else 1
        batches: Iterator[Any] = (
            DataChunk(run) for run in _runs(items, self.batch_size) if len(run) >= least
        )
        if generator and self.sort_key is not None:
            batches = shuffled(
                batches, self.bucket_num if self.use_in_batch_shuffle else bucket_size, generator
            )
        yield from batches

    def _sorted(self, bucket: list[Any]) -> Iterable[Any]:
        assert self.sort_key is not None
        result = self.sort_key(DataChunk(bucket))
        if not isinstance(result, Iterable):
            raise TypeError(
                f"The sort_key of bucketbatch must return the bucket that it gets, sorted, but it returned "
                f"{type(result).__name__}. To sort by length, pass lambda bucket: sorted(bucket, key=len)."
            )
        return result


class _Measured:
    """Ordered by length alone, since items need not be comparable."""

    __slots__ = ("item", "length")

    def __init__(self, length: int, item: Any) -> None:
        self.length, self.item = length, item

    def __lt__(self, other: _Measured) -> bool:
        return self.length < other.length


@functional("max_token_bucketize")
class MaxTokenBucketizer(Pipe):
    """Batches of at most `max_token_count` tokens, filled with the shortest of `buffer_size` waiting items.

    Items outside `min_len` and `max_len` are left out. With `include_padding`, each counts as the longest.
    """

    restartable = True
    state_options = ("buffer_size", "max_token_count", "min_len", "max_len", "include_padding")
    samples_per_output = math.inf

    def __init__(
        self,
        datapipe: Any,
        max_token_count: int,
        len_fn: Callable[[Any], int] = len,
        min_len: int = 0,
        max_len: int | None = None,
        buffer_size: int = 1000,
        include_padding: bool = False,
    ) -> None:
        max_len = max_token_count if max_len is None else max_len
        if not 0 <= min_len <= max_len <= max_token_count:
            raise ValueError(
                "max_token_bucketize needs 0 <= min_len <= max_len <= max_token_count, "
                f"but got {min_len}, {max_len} and {max_token_count}."
            )
        check_positive("max_token_bucketize", buffer_size=buffer_size)
        super().__init__(datapipe)
        self.max_token_count = max_token_count
        self.len_fn = len_fn
        self.min_len = min_len
        self.max_len = max_len
        self.buffer_size = buffer_size
        self.include_padding = include_padding

    def __iter__(self) -> Iterator[Any]:
        batch: list[Any] = []
        total = longest = 0
        for each in self._shortest_first():
            total, longest = total + each.length, max(longest, each.length)
            if (longest * (len(batch) + 1) if self.include_padding else total) > self.max_token_count:
                yield DataChunk(batch)
                batch, total, longest = [], each.length, each.length
            batch.append(each.item)
        if batch:
            yield DataChunk(batch)

    def _shortest_first(self) -> Iterator[_Measured]:
        waiting: list[_Measured] = []
        for item in self.source_datapipe:
            if self.min_len <= (length := self.len_fn(item)) <= self.max_len:
                heapq.heappush(waiting, _Measured(length, item))
                if len(waiting) == self.buffer_size:
                    yield heapq.heappop(waiting)
        while waiting:
            yield heapq.heappop(waiting)
