"""Exact, cheap and elastic resume."""

import random
from itertools import chain, zip_longest

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataloader2._core.graph import copy_graph
from dataloader2._core.topology import Topology
from dataloader2._plan.sharding import shard_over_ranks, shard_over_workers
from dataloader2._runtime.runner import EpochSpec, Runner
from dataloader2._state.segments import Segment
from dataloader2.datapipes.iter import IterableWrapper
from dataloader2.datapipes.map import SequenceWrapper
from dataloader2.error import StateError
from dataloader2.random import SeedGenerator
from tests.reference.helpers import (
    InMain,
    Stream,
    Through,
    epoch_of,
    loader_of,
    numbers,
    quick,
    take,
    with_draws,
)

SIZE = 700  # over two blocks of draws a worker


class OneToOne(Through):
    inputs_per_output = 1


class OneToOneInMain(InMain):
    inputs_per_output = 1


def drawn(item):
    return item, random.random()


def stream():
    return IterableWrapper(Stream(SIZE))


GRAPHS = {
    "indexed": lambda: numbers(SIZE).shuffle(buffer_size=50).sharding_filter().map(with_draws).batch(3),
    "streamed": lambda: stream().shuffle(buffer_size=50).sharding_filter().map(drawn),
    "map-style": lambda: SequenceWrapper(range(SIZE)).map(drawn).shuffle().sharding_filter(),
    "draws before": lambda: stream().map(drawn).shuffle(buffer_size=9).sharding_filter().map(drawn),
    "filtered": lambda: (
        numbers(SIZE).sharding_filter().map(drawn).filter(lambda pair: pair[1] < 0.9).shuffle()
    ),
    "threads": lambda: numbers(SIZE).shuffle().sharding_filter().threadpool_map(str).batch(3),
    "dispatched": lambda: stream().shuffle().sharding_round_robin_dispatch().map(drawn),
    "main process": lambda: OneToOneInMain(numbers(SIZE).sharding_filter().map(drawn)).map(drawn),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", GRAPHS)
def test_a_resume_gives_the_rest_and_the_next_epoch_with_its_random_numbers(name, workers):
    with loader_of(GRAPHS[name](), workers) as loader:
        next(iter(loader))
        whole, states = [], []
        for item in loader:
            whole.append(item)
            states.append(loader.state_dict(include_graph=False))
        following = list(loader)
    cut = len(whole) * 9 // 10 | 1
    with loader_of(GRAPHS[name](), workers, seed=None, state=states[cut - 1]) as loader:
        assert (list(loader), list(loader)) == (whole[cut:], following)


def test_seed_per_item_repeats_the_draws_of_a_prefetch_thread():
    graph = numbers(30).shuffle().sharding_filter().map(with_draws).prefetch(4).batch(2)
    with loader_of(graph, seed_per_item=True) as loader:
        items = iter(loader)
        take(items, 7)
        state, rest = loader.state_dict(), list(items)
    assert epoch_of(graph, state=state, seed_per_item=True) == rest


@pytest.mark.filterwarnings("ignore:This epoch was empty")
def test_the_edges_of_an_epoch():
    graph = numbers(9).shuffle().sharding_filter()
    loader = loader_of(graph, seed=None)
    before, items = loader.state_dict(), iter(loader)
    first, after_last = take(items, 9), loader.state_dict()
    assert list(items) == []
    after_end, second = loader.state_dict(), list(loader)
    for state, expected in ((before, [first, second]), (after_last, [[], second]), (after_end, [second])):
        loader = loader_of(graph, state=state)
        assert [list(loader) for _ in expected] == expected


def test_seeding_after_loading_does_not_lose_the_position():
    graph = numbers(9).shuffle().sharding_filter()
    loader = loader_of(graph)
    items = iter(loader)
    take(items, 4)
    state, rest, second = loader.state_dict(), list(items), list(loader)
    for seed, following in ((7, second), (8, epoch_of(graph, seed=8))):
        loader = loader_of(graph, seed=None, state=state)
        loader.seed(seed)
        assert (list(loader), list(loader)) == (rest, following)


def test_an_epoch_can_be_given_again():
    loader = loader_of(numbers(9).shuffle())
    list(loader)
    second = list(loader)
    loader._restore_checkpoint_beginning_of_epoch()
    assert list(loader) == second


@pytest.mark.parametrize("after", [lambda pipe: pipe, OneToOne])
def test_a_resume_transforms_again_less_than_a_block(after):
    calls = []
    graph = after(IterableWrapper(Stream(5000)).shuffle().sharding_filter().map(lambda n: calls.append(n)))
    loader = loader_of(graph)
    take(iter(loader), 4500)
    calls.clear()
    assert len(epoch_of(graph, state=loader.state_dict(include_graph=False))) == 500
    assert 500 <= len(calls) < 500 + 256


def test_a_hook_that_filters_makes_the_resume_replay():
    options = {"worker_init_fn": lambda pipe, _: pipe.filter(lambda n: n % 2 == 0 or n == 1)}
    with loader_of(numbers(20).sharding_filter(), 2, **options) as loader:
        items = iter(loader)
        take(items, 5)
        state, rest = loader.state_dict(), list(items)
    assert epoch_of(numbers(20).sharding_filter(), 2, state=state, **options) == rest
    with pytest.raises(StateError, match="init or reset function"):
        loader_of(numbers(20).sharding_filter(), 3, state=state, **options)


def test_a_graph_that_replays_refuses_another_layout_and_names_the_pipe():
    graph = numbers(20).sharding_filter().filter(bool)
    loader = loader_of(graph)
    items = iter(loader)
    next(items)
    with pytest.raises(StateError, match=r"because Filter, after the split.*old numbers"):
        loader_of(graph, 2, state=loader.state_dict())
    list(items)
    assert len(epoch_of(graph, 2, state=loader.state_dict())) == 19


def steps_of(graph, rank, world_size, workers, segments, done=0):
    """A rank's stream, from runners in this process."""
    queues = []
    for worker in range(workers):
        pipe, shard = copy_graph(graph), Topology(rank, world_size, worker, workers)
        shard_over_ranks(pipe, shard)
        shard_over_workers(pipe, shard)
        epoch = EpochSpec(SeedGenerator(1).spawn(rank), segments=segments, steps=done)
        queues.append(list(Runner(pipe, shard).open(epoch, seed_rng=False)))
    queues = queues[done % workers :] + queues[: done % workers]
    return [step for step in chain.from_iterable(zip_longest(*queues)) if step is not None]


layouts = st.tuples(st.lists(st.integers(0, 9), min_size=1, max_size=3), st.integers(1, 3))


@quick
@given(st.integers(0, 120), st.integers(1, 4), st.booleans(), st.lists(layouts, max_size=4))
def test_any_chain_of_layouts_delivers_each_sample_once(size, batch, indexed, history):
    source = numbers(size) if indexed else IterableWrapper(Stream(size))
    graph = source.shuffle(buffer_size=11).sharding_filter().batch(batch)
    seen, segments = [], ()
    for steps, workers in history:
        for rank, done in enumerate(steps):
            whole = steps_of(graph, rank, len(steps), workers, segments)
            assert steps_of(graph, rank, len(steps), workers, segments, done) == whole[done:]
            seen += chain.from_iterable(whole[:done])
        segments += (Segment(len(steps), workers, tuple(steps)),)
    seen += chain.from_iterable(steps_of(graph, 0, 1, 1, segments))
    assert sorted(seen) == list(range(size))
