"""The shuffle in constant memory, and its resume in constant time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataloader2._core.permutation import permuted
from dataloader2._state import stored
from dataloader2._state.segments import Segment, unseen, unseen_positions
from dataloader2.datapipes.map import SequenceWrapper
from tests.reference.helpers import Through, epoch_of, loader_of, numbers, quick, take, with_draws


@pytest.mark.parametrize("length", [1, 2, 100, 4096, 4097, 16385, 50_000])
def test_is_a_permutation_that_can_be_entered_anywhere(length):
    order = permuted(range(length), length, 3)
    assert sorted(order) == list(range(length))
    assert permuted(range(length // 2, length, 7), length, 3) == order[length // 2 :: 7]


def test_neighbours_and_seeds_are_unrelated():
    size = 40_000
    first, second = (np.array(permuted(range(size), size, seed)) for seed in (0, 1))
    for a, b in (first, np.arange(size)), (first, second), (first, np.roll(first, 1)):
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.02
    assert len(set(np.diff(first))) > size // 2


segments = st.builds(
    lambda steps, workers: Segment(len(steps), workers, tuple(steps)),
    st.lists(st.integers(0, 9), min_size=1, max_size=3),
    st.integers(1, 3),
)


@quick
@given(st.integers(0, 150), st.lists(segments, max_size=4), st.integers(1, 3))
def test_arithmetic_finds_what_a_walk_finds(length, earlier, batch):
    ragged, rest = unseen_positions(length, earlier, batch)
    assert [*ragged, *rest] == list(unseen(iter(range(length)), earlier, batch))


@pytest.mark.parametrize("per_item", [False, True])
@pytest.mark.parametrize("source", [numbers(90), SequenceWrapper(list(range(90)))], ids=["iter", "map"])
def test_resumes_with_other_workers(source, per_item):
    graph = source.global_shuffle().sharding_filter().map(with_draws).batch(4)
    whole = [item for batch in epoch_of(graph, seed_per_item=per_item) for item in batch]
    seen, state = [], None
    for workers, steps in (3, 4), (2, 3), (2, 2), (0, None):
        with loader_of(graph, workers, state=state, seed_per_item=per_item) as loader:
            seen += [item for batch in take(iter(loader), steps) for item in batch]
            state = loader.state_dict()
    assert sorted(n for n, *_ in seen) == list(range(90)) != [n for n, *_ in whole]
    assert not per_item or sorted(seen) == sorted(whole)


def test_a_resume_late_in_a_trillion_samples_walks_nothing():
    graph = numbers(10**12).global_shuffle().sharding_filter().batch(1000)
    with loader_of(graph) as loader:
        next(iter(loader))
        saved = stored.read(state := loader.state_dict())
    state["randomness_state"] = stored.Writer(saved.positions[0], saved.graph).text(10**9 - 4)
    same, resized = epoch_of(graph, state=state), epoch_of(graph, 2, state=state)
    assert len(same) == 4
    assert {n for batch in same for n in batch} == {n for batch in resized for n in batch}


def test_a_stream_is_refused():
    with pytest.raises(TypeError, match="directly after the source"):
        Through(numbers(3)).global_shuffle()
