"""The loader's API in one rank."""

import os
import random
import threading

import numpy as np
import pytest
import torch

from dataloader2 import (
    DataLoader2,
    InProcessReadingService,
    MultiProcessingReadingService,
    ReadingServiceInterface,
    SequentialReadingService,
)
from dataloader2.adapter import Shuffle
from dataloader2.datapipes.iter import IterableWrapper
from dataloader2.datapipes.map import SequenceWrapper
from dataloader2.utils import WorkerInfo
from tests.reference.helpers import InMain, epoch_of, loader_of, numbers, take, with_draws, with_pid


def test_workers_take_turns():
    assert epoch_of(numbers(7).sharding_filter().batch(2), 2) == [[0, 2], [1, 3], [4, 6], [5]]


def test_workers_may_have_very_different_amounts():
    graph = numbers(12).sharding_filter().filter(lambda n: n % 2 == 1 or n == 0)
    assert epoch_of(graph, 2) == [0, 1, 3, 5, 7, 9, 11]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("seed", [None, 3])
def test_every_epoch_has_another_order(workers, seed):
    with loader_of(numbers(30).shuffle().sharding_filter(), workers, seed=seed) as loader:
        take(iter(loader), 3)
        epochs = [tuple(loader) for _ in range(3)]
    assert len(set(epochs)) == 3
    assert {tuple(sorted(epoch)) for epoch in epochs} == {tuple(range(30))}


def test_a_seed_applies_from_the_next_epoch_with_no_service_too():
    loader = DataLoader2(numbers(30).shuffle())
    loader.seed(1)
    first = iter(loader)
    start = take(first, 4)
    loader.seed(1)
    assert start + list(first) == list(loader)


def test_a_seeded_loader_keeps_its_draws_apart_from_the_callers():
    def callers():
        return random.random(), np.random.randn(), float(torch.rand(()))

    def reseed():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)

    graph = numbers(5).sharding_filter().map(with_draws)
    reseed()
    alone = [callers() for _ in range(5)], epoch_of(graph)
    reseed()
    pairs = [(callers(), item) for item in loader_of(graph)]
    assert ([mine for mine, _ in pairs], [item for _, item in pairs]) == alone


def test_no_workers_and_one_worker_draw_alike():
    graph = numbers(5).sharding_filter().map(lambda n: (with_draws(n), np.random.randn()))
    assert epoch_of(graph, 0) == epoch_of(graph, 1)


def test_a_lambda_travels_under_spawn_and_gives_the_stream_of_fork():
    graph = numbers(9).shuffle().sharding_filter().map(lambda n: (n, random.random()))
    with DataLoader2(graph, reading_service=MultiProcessingReadingService(1, "spawn")) as loader:
        loader.seed(7)
        assert list(loader) == epoch_of(graph, 1)


def test_the_given_graph_is_left_alone():
    graph = numbers(20).shuffle().sharding_filter()
    with DataLoader2(graph, Shuffle(False), MultiProcessingReadingService(2)) as loader:
        assert list(loader) == list(range(20))
    assert sorted(graph) == list(range(20)) != list(graph)


def test_a_map_style_graph_is_read_in_order():
    assert list(DataLoader2(SequenceWrapper("abc").map(str.upper))) == ["A", "B", "C"]


def test_an_older_iterator_goes_stale_and_shutdown_is_final():
    loader = loader_of(numbers(3))
    old, new = iter(loader), iter(loader)
    with pytest.raises(RuntimeError, match="iterator has been invalidated"):
        next(old)
    assert next(new) == 0
    loader.shutdown()
    with pytest.raises(RuntimeError, match="shut down"):
        next(new)
    with pytest.raises(RuntimeError, match="shut down"):
        iter(loader)


@pytest.mark.parametrize("workers", [0, 2])
def test_limit_pauses_without_losing_items(workers):
    with loader_of(InMain(numbers(7).sharding_filter().prefetch(2)).prefetch(2), workers) as loader:
        items = iter(loader)
        items.limit(0)
        assert list(items) == []
        items.limit(3)
        parts = []
        for _ in range(2):
            items.resume()
            parts.append(list(items))
        assert parts == [[0, 1, 2], [3, 4, 5]]
        assert list(loader) == list(range(7))


def test_hooks_see_their_worker_and_may_replace_the_graph():
    def init(pipe, info):
        return pipe.map(lambda n: (n, info, torch.utils.data.get_worker_info().id))

    def reset(pipe, info, seeds):
        return pipe.header(1)

    with loader_of(numbers(9).sharding_filter(), 2, worker_init_fn=init, worker_reset_fn=reset) as loader:
        assert list(loader) == list(loader) == [(0, WorkerInfo(2, 0), 0), (1, WorkerInfo(2, 1), 1)]


def test_a_custom_service_hands_its_function_to_the_workers():
    class Tagging(ReadingServiceInterface):
        def initialize(self, datapipe):
            return datapipe

        def initialize_iteration(self, seed_generator, iter_reset_fn=None):
            return lambda pipe: pipe.map(with_pid)

    services = SequentialReadingService(Tagging(), MultiProcessingReadingService(2))
    with DataLoader2(numbers(4).sharding_filter(), reading_service=services) as loader:
        assert len({pid for _, pid in loader} - {os.getpid()}) == 2


def test_in_process_service_prefetches_and_resets():
    reading = InProcessReadingService(2, reset_fn=lambda pipe, *_: pipe.map(str))
    with DataLoader2(numbers(3), reading_service=reading) as loader:
        assert next(iter(loader)) == "0"
        assert list(loader) == ["0", "1", "2"]


@pytest.mark.parametrize("size", [0, 1, 8, 17])
@pytest.mark.parametrize("workers", [0, 3])
def test_len_is_the_number_of_steps(size, workers):
    for graph in (
        numbers(size).sharding_filter().batch(2),
        numbers(size).sharding_round_robin_dispatch().batch(2),
        numbers(size).filter(lambda n: n >= 0).set_length(size).sharding_filter(),
        SequenceWrapper(range(20)).shuffle(indices=list(range(size))).sharding_filter(),
    ):
        with loader_of(graph, workers) as loader:
            assert len(loader) == sum(1 for _ in loader) == len(loader)


@pytest.mark.parametrize(
    "graph",
    [
        numbers(9).sharding_filter().filter(bool),
        IterableWrapper(iter([])).sharding_filter().header(3),
        numbers(9),
        numbers(9).sharding_filter().set_length(9),
        numbers(9).sharding_round_robin_dispatch().set_length(9),
    ],
)
def test_len_never_guesses(graph):
    with pytest.raises(TypeError):
        len(loader_of(graph, 2))


def test_an_unsharded_source_draws_a_warning_with_the_fix():
    with pytest.warns(UserWarning, match=r"IterableWrapper over workers.*sharding_filter"):
        assert epoch_of(numbers(2), 2) == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: DataLoader2([1, 2]), TypeError),
        (lambda: DataLoader2(numbers(1)).seed(2**64), ValueError),
        (lambda: DataLoader2(numbers(1), seed_per_item=True), ValueError),
        (lambda: MultiProcessingReadingService(-1), ValueError),
        (lambda: MultiProcessingReadingService(1, "clone"), AssertionError),
        (lambda: MultiProcessingReadingService(1, timeout=0), ValueError),
        (lambda: epoch_of(numbers(4).sharding_filter().sharding_filter(), 2), RuntimeError),
        (lambda: epoch_of(numbers(4), 0, "drop"), RuntimeError),
    ],
)
def test_misuse_is_refused(make, error):
    with pytest.raises(error):
        make()


def test_two_loaders_share_no_member_of_a_sequence_that_holds_a_lock():
    class Locked(ReadingServiceInterface):
        def __init__(self):
            self.lock = threading.Lock()

        def initialize(self, datapipe):
            return datapipe

    service = SequentialReadingService(Locked(), InProcessReadingService())
    loaders = [DataLoader2(numbers(30).shuffle(), None, service) for _ in range(2)]
    assert len({tuple(loader) for loader in loaders * 3}) == 6
