"""Shards keep every nth item, so they must all split one stream, or say that they do not."""

import dataclasses
import datetime
import itertools
import os
import random
import socket
import time
import uuid
import warnings
from functools import partial
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist
from PIL import Image
from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    IterableDataset,
    RandomSampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
    get_worker_info,
    random_split,
)

from dataloader2 import from_dataset
from dataloader2._state import digest
from dataloader2.datapipes.iter import IterableWrapper, IterDataPipe
from dataloader2.error import ShardingError
from tests.reference.helpers import Through, epoch_of, loader_of, numbers, on_ranks, take

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SIZE = 120


class Made(IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        yield from self.make()


def split(make):
    return IterableWrapper(Made(make)).sharding_filter()


def shuffled_as_it_goes():
    left = list(range(SIZE))
    while left:
        yield left.pop(random.randrange(len(left)))


SAMPLERS = {
    "RandomSampler": RandomSampler(range(SIZE)),
    "SubsetRandomSampler": SubsetRandomSampler(range(SIZE)),
    "WeightedRandomSampler": WeightedRandomSampler(range(1, SIZE + 1), SIZE, replacement=False),
    "NumPy": Made(lambda: np.random.permutation(SIZE).tolist()),
    "random, at every item": Made(shuffled_as_it_goes),
}


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_source_that_orders_by_the_global_generators_is_split_whole_and_resumes(sampler):
    graph = IterableWrapper(SAMPLERS[sampler]).sharding_filter().map(lambda n: (n, random.random()))
    with loader_of(graph, 3) as loader:
        first, head = list(loader), take(items := iter(loader), 50)
        state, rest = loader.state_dict(include_graph=False), list(items)
    orders = [[n for n, _ in epoch] for epoch in (first, head + rest)]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(SIZE))
    assert orders[0] != orders[1]
    assert len({number for _, number in first + head + rest}) == 2 * SIZE
    assert epoch_of(graph, 3, state=state) == rest
    assert sorted(n for n, _ in head + epoch_of(graph, 2, state=state)) == list(range(SIZE))


@pytest.mark.parametrize("workers", [0, 2])
def test_unseeded_ranks_split_a_batch_sampler_whole(workers):
    graph = IterableWrapper(BatchSampler(RandomSampler(range(SIZE)), 5, False)).sharding_filter()
    shards = on_ranks(2, lambda rank: epoch_of(graph, workers, "drop", seed=None))
    assert sorted(n for shard in shards for batch in shard for n in batch) == list(range(SIZE))


def test_a_random_filter_before_the_split_keeps_the_same_items_in_all_shards():
    graph = numbers(SIZE).filter(lambda _: random.random() < 0.5).sharding_filter()
    assert epoch_of(graph, 3) == epoch_of(graph, 1)


def own_order():
    return np.random.default_rng().permutation(SIZE).tolist()


def by_worker():
    return range(get_worker_info().id, SIZE, 2)


@dataclasses.dataclass(slots=True)
class Slotted:
    id: int


DIFFERING = {
    "an unseeded generator": own_order,
    "a split of its own": by_worker,
    "records": lambda: ({"text": f"document {n}", "source": "web", "at": time.time()} for n in own_order()),
    "arrays": lambda: (np.arange(n, n + 99) for n in by_worker()),
    "tensors with a label": lambda: ((torch.full((9,), n / 7), 0) for n in by_worker()),
    "records with slots": lambda: map(Slotted, own_order()),
    "images": lambda: (Image.new("L", (4, 4), n) for n in by_worker()),
    "lines of decimals": lambda: (f"{n / 7:.4f},{n / 9:.4f}" for n in by_worker()),
    "old dates": lambda: (f"{datetime.date(2001, 1, 1) + datetime.timedelta(n)}.log" for n in by_worker()),
    "bytes": lambda: (b"%d" % n * 99 for n in own_order()),
    "a later part": lambda: itertools.chain(range(SIZE, 2 * SIZE), own_order()),
    "one more item": lambda: range(SIZE + get_worker_info().id),
    "random numbers that begin late": lambda: itertools.chain([-1], shuffled_as_it_goes()),
}


@pytest.mark.parametrize("source", DIFFERING)
def test_workers_that_see_different_streams_raise(source):
    with pytest.raises(ShardingError, match=r"Two workers see different streams from the Made.*sort it"):
        epoch_of(split(DIFFERING[source]), 2)


def test_a_stream_that_differs_from_its_start_raises_before_the_second_worker_delivers():
    delivered = []
    with pytest.raises(ShardingError), loader_of(split(by_worker), 2) as loader:
        delivered.extend(loader)
    assert delivered in ([], [0])


EXTRAS = {
    "seconds": time.time,
    "nanoseconds": time.time_ns,
    "a counter": time.perf_counter,
    "a counter in nanoseconds": time.monotonic_ns,
    "a counter as text": lambda: f"at {time.perf_counter():.6f}",
    "a date": datetime.datetime.now,
    "a date as text": lambda: datetime.datetime.now().isoformat(),
    "the process": os.getpid,
    "the worker": lambda: get_worker_info().id,
    "host and process": lambda: f"{socket.gethostname()}:{os.getpid()}",
}


def test_timestamps_and_process_ids_are_no_difference():
    for extra in EXTRAS.values():
        graph = split(partial(lambda extra: ({"id": n, "extra": extra()} for n in range(SIZE)), extra))
        assert [item["id"] for item in epoch_of(graph, 2)] == list(range(SIZE))


@pytest.mark.parametrize("item", [lambda n: f"{n / 7:.4f}", lambda n: 20_000_000_000 + n])
def test_small_numbers_are_not_taken_for_the_clock_of_a_host_that_just_booted(item, monkeypatch):
    monkeypatch.setattr(digest, "_STARTED", 60.0)
    monkeypatch.setattr(
        digest, "time", Mock(wraps=time, monotonic=lambda: 90.0, monotonic_ns=lambda: 90 * 10**9)
    )
    even, odd = (digest.Digest.of([digest.row_of(item(n)) for n in range(first, 32, 2)]) for first in (0, 1))
    assert digest.compare(even, odd) == digest.Difference(True, "their items differ")


def test_an_id_that_agrees_outweighs_a_field_that_does_not():
    graph = split(lambda: ((n * n, uuid.uuid4().hex) for n in range(SIZE)))
    assert [n for n, _ in epoch_of(graph, 2)] == [n * n for n in range(SIZE)]


def with_own_noise():
    generator = np.random.default_rng()
    return (n + generator.random(8) / 2 for n in range(SIZE))


UNCERTAIN = {
    "only a count agrees": lambda: split(lambda: enumerate(own_order())),
    "only a crop's number agrees": lambda: split(
        lambda: ((f"{n}.jpg", k) for n in by_worker() for k in range(5))
    ),
    "noise of its own": lambda: split(with_own_noise),
    "noise that begins late": lambda: (
        numbers(SIZE).map(lambda n: [n and random.getrandbits(30)] * 5).sharding_filter()
    ),
    "noise on a thread": lambda: numbers(SIZE).map(lambda n: torch.rand(8)).prefetch(2).sharding_filter(),
}


@pytest.mark.parametrize("graph", UNCERTAIN)
def test_streams_that_may_hold_the_same_samples_give_a_warning(graph):
    with pytest.warns(UserWarning, match="Unless those are the same samples"):
        assert len(epoch_of(UNCERTAIN[graph](), 2)) >= SIZE


def test_a_random_source_is_not_read_ahead_of_its_buffer():
    def views():
        buffer = np.empty(9, int)
        for number in range(SIZE):
            buffer[:] = number
            yield buffer[: random.randint(1, 9)]

    assert epoch_of(split(views).map(lambda view: int(view[0]))) == list(range(SIZE))


def test_a_sampler_before_a_prefetch_thread_is_split_whole():
    graph = IterableWrapper(RandomSampler(range(SIZE))).sharding_filter().prefetch(4)
    first, second = on_ranks(2, lambda rank: epoch_of(graph, 0, "drop"))
    assert sorted(first + second) == list(range(SIZE))


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return index


def test_ranks_whose_features_or_offsets_differ_are_warned():
    def run(rank):
        found = []
        for data in TensorDataset(torch.rand(SIZE, 8)), Holder(start=rank * SIZE), Holder(seed=rank):
            with warnings.catch_warnings(record=True, action="always") as caught:
                list(from_dataset(data, 8))
            found.append(sum("Two ranks see different" in str(each.message) for each in caught))
        return found

    assert np.sum(on_ranks(2, run), axis=0).tolist() == [1, 1, 0]


DIVIDED = {
    "a stream": lambda rank: Made(lambda: range(dist.get_rank(), SIZE, 2)),
    "a stream in halves": lambda rank: Made(lambda: range(rank * SIZE, (rank + 1) * SIZE)),
    "a list": lambda rank: list(range(rank, SIZE, 2)),
    "a Subset": lambda rank: Subset(range(SIZE), range(rank, SIZE, 2)),
    "a table": lambda rank: Holder(table=pd.DataFrame({"id": range(rank, 2 * SIZE, 2)})),
    "a random split with the rank's seed": lambda rank: random_split(range(SIZE), [99, 21])[0],
    "a part of one": lambda rank: Subset(random_split(range(SIZE), [99, 21])[0], range(50)),
    "one among others": lambda rank: ConcatDataset([range(9), random_split(range(SIZE), [99, 21])[0]]),
}


@pytest.mark.parametrize("workers", [0, 2])
def test_ranks_whose_datasets_differ_all_raise(workers):
    def run(rank):
        errors = []
        for make in DIVIDED.values():
            with from_dataset(make(rank), 4, num_workers=workers) as loader:
                with pytest.raises(RuntimeError) as error:
                    next(iter(loader))
                errors.append(str(error.value))
                dist.barrier()
        return errors

    for errors in on_ranks(2, run):
        assert len(errors) == len(DIVIDED)
        assert all("Two ranks see different" in text and "divides_itself" in text for text in errors)


class KeepsTheLastCall(IterDataPipe):
    def __init__(self, source):
        self.source, self.count, self.index = source, 1, 0

    def apply_sharding(self, count, index, sharding_group=None):
        self.count, self.index = count, index

    def __iter__(self):
        return itertools.islice(self.source, self.index, None, self.count)


class TakesNoGroup(KeepsTheLastCall):
    def apply_sharding(self, count, index):
        self.count, self.index = count, index


class Narrows(IterDataPipe):
    def __init__(self, source):
        self.items = list(source)

    def apply_sharding(self, count, index, sharding_group=None):
        self.items = self.items[index::count]

    def __iter__(self):
        return iter(self.items)


class NarrowsWithNoGroup(Narrows):
    def apply_sharding(self, count, index):
        self.items = self.items[index::count]


class KeepsEachGroup(KeepsTheLastCall):
    def __init__(self, source):
        self.source, self.groups = source, {}

    def apply_sharding(self, count, index, sharding_group):
        self.groups = {**self.groups, sharding_group: (count, index)}

    def __iter__(self):
        items = iter(self.source)
        for _, (count, index) in sorted(self.groups.items()):
            items = itertools.islice(items, index, None, count)
        return items


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_any_kind_of_apply_sharding_keeps_its_rank(workers):
    kinds = KeepsTheLastCall, TakesNoGroup, Narrows, NarrowsWithNoGroup, KeepsEachGroup

    def run(rank):
        warnings.simplefilter("error")
        return [epoch_of(Through(kind(numbers(SIZE))), workers, "drop") for kind in kinds]

    assert [sorted(a + b) for a, b in zip(*on_ranks(2, run), strict=True)] == [list(range(SIZE))] * len(kinds)
