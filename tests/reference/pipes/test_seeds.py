"""What agrees between shards and epochs, and what differs."""

import itertools
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dataloader2.datapipes.iter import SampleMultiplexer
from dataloader2.error import StateError
from tests.reference.helpers import epoch_of, loader_of, numbers, quick, take, with_draws
from tests.reference.pipes.samples import items

RANDOM = {
    "bucketbatch": lambda source: source().bucketbatch(4).unbatch(),
    "in_batch_shuffle": lambda source: source().batch(20).in_batch_shuffle().unbatch(),
    "SampleMultiplexer": lambda source: SampleMultiplexer(
        {source(): 1, source().map(lambda n: n + 100): 1}, 0
    ),
}


@pytest.mark.parametrize("name", RANDOM)
def test_after_the_split_workers_and_seeds_shuffle_apart(name):
    graph = RANDOM[name](lambda: numbers(40).sharding_filter().map(lambda n: n // 2))
    outputs = epoch_of(graph, 2)
    assert sorted(outputs[::2]) == sorted(outputs[1::2])
    assert outputs[::2] != outputs[1::2]
    assert epoch_of(graph, seed=1) == epoch_of(graph, seed=1) != epoch_of(graph, seed=2)


@pytest.mark.parametrize("name", RANDOM)
def test_before_the_split_shards_agree_on_every_pass_of_a_cycle(name):
    graph = RANDOM[name](lambda: numbers(20)).header(10).cycle(2).sharding_filter()
    outputs = epoch_of(graph, 2)
    assert outputs == epoch_of(graph)
    assert outputs[:10] != outputs[10:]


def test_without_a_loader_torchs_generator_seeds():
    graph = numbers(20).bucketbatch(4)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        first, second = list(graph), list(graph)
        torch.manual_seed(0)
        assert list(graph) == first != second


@quick
@given(st.integers(0, 60), st.lists(st.integers(0, 9), min_size=1, max_size=5).filter(any), st.integers())
def test_the_parts_of_a_random_split_make_up_the_source(size, weights, seed):
    parts = [list(part) for part in numbers(size).random_split(dict(enumerate(weights)), seed)]
    assert sorted(itertools.chain(*parts)) == list(range(size))
    for part, weight in zip(parts, weights, strict=True):
        assert abs(len(part) - size * weight / sum(weights)) < len(weights)
        assert weight or not part


def test_a_part_is_the_same_for_every_epoch_seed_and_layout():
    train, valid = numbers(40).random_split({"train": 0.75, "valid": 0.25}, seed=3)
    for seed, workers in (1, 0), (2, 3):
        with loader_of(train.shuffle().sharding_filter(), workers, seed=seed) as loader:
            assert len(loader) == 30
            assert sorted(loader) == sorted(loader) == sorted(set(range(40)) - set(valid))


def test_override_seed_splits_all_parts_anew_and_a_state_knows_its_split():
    train, valid = numbers(20).random_split({"train": 1, "valid": 1}, seed=0)
    before, state = list(valid), loader_of(train).state_dict(include_graph=False)
    with pytest.raises(StateError, match="another graph"):
        loader_of(valid, state=state)
    train.override_seed(1)
    assert list(valid) != before
    assert sorted([*train, *valid]) == list(range(20))
    with pytest.raises(StateError, match="another graph"):
        loader_of(train, state=state)


def test_a_split_refuses_a_shuffle_before_it_and_warns_of_sharding():
    with pytest.raises(ValueError, match="Split first"):
        numbers(4).shuffle().map(str).random_split({"a": 1}, 0)
    with pytest.warns(UserWarning, match="Put random_split first"):
        (part,) = numbers(4).sharding_filter().random_split({"a": 1}, 0)
    with pytest.raises(TypeError):
        len(part)


def counted(calls, size=6):
    return numbers(size).map(lambda n: (calls.append(n), n)[1])


def test_a_cache_reads_its_source_once_even_under_new_seeds():
    calls = []
    with loader_of(counted(calls).in_memory_cache().shuffle()) as loader:
        for epoch in range(3):
            loader.seed(epoch)
            assert sorted(loader) == list(range(6))
    assert calls == list(range(6))


def test_a_cache_keeps_only_a_whole_pass_and_then_knows_its_length():
    cache = numbers(4).filter(bool).in_memory_cache()
    assert take(iter(cache), 1) == [1]
    assert list(cache) == list(cache) == [1, 2, 3]
    assert len(cache) == 3


def test_a_cache_that_is_too_small_warns_and_reads_again():
    calls = []
    cache = counted(calls, 3).map(lambda n: {"x": torch.zeros(100_000)}).in_memory_cache(size=1)
    with pytest.warns(UserWarning, match="too small"):
        assert [len(list(cache)), len(list(cache))] == [3, 3]
    assert len(calls) == 6


def test_a_map_of_a_column_does_not_change_what_is_cached():
    graph = items({"n": 1}).in_memory_cache().map(lambda n: n + 1, "n")
    assert list(graph) == list(graph) == [{"n": 2}]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("new_seed", [False, True])
def test_what_a_cache_drew_comes_again_after_a_resume_in_a_later_epoch(workers, new_seed):
    graph = numbers(200).shuffle().sharding_filter().map(with_draws).in_memory_cache().map(with_draws)
    with loader_of(graph, workers) as loader:
        first = list(loader)
        if new_seed:
            loader.seed(8)
        outputs = iter(loader)
        seen, state, rest = take(outputs, 5), loader.state_dict(), list(outputs)
    assert ([item[0] for item in first] != [item[0] for item in seen + rest]) == new_seed
    assert len({item[0][1] for item in first}) == 200
    assert epoch_of(graph, workers, seed=None, state=state) == rest


def test_an_error_before_a_cache_follows_the_items_before_it_and_leaves_the_generators():
    before = random.getstate()
    with loader_of(items(1, 0).map(lambda n: 1 // n).in_memory_cache()) as loader:
        outputs = iter(loader)
        assert next(outputs) == 1
        with pytest.raises(ZeroDivisionError):
            next(outputs)
    assert random.getstate() == before


@pytest.mark.filterwarnings("ignore:in_memory_cache is filled anew")
def test_a_cache_behind_a_shuffling_dispatcher_follows_it():
    dealt = numbers(20).shuffle().sharding_round_robin_dispatch()
    with loader_of(dealt.in_memory_cache(), 2) as cached, loader_of(dealt, 2) as plain:
        assert [list(cached), list(cached)] == [list(plain), list(plain)]
