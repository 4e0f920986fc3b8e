"""Several real ranks."""

import os

import pytest
import torch.distributed as dist
from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES

from dataloader2 import DataLoader2, DistributedReadingService
from dataloader2.datapipes.iter.util.distributed import PrefetchTimeoutError
from dataloader2.error import RankError, StateError
from dataloader2.random import dist_share_seed
from tests.reference.helpers import InMain, Through, epoch_of, loader_of, numbers, on_ranks, take, with_draws


def test_ranks_split_evenly_by_level_and_agree_on_the_shuffle():
    def run(rank):
        levels = numbers(8).sharding_filter(SHARDING_PRIORITIES.DISTRIBUTED)
        return [
            epoch_of(numbers(8).sharding_filter(), 3, "drop"),
            epoch_of(levels.sharding_filter(SHARDING_PRIORITIES.MULTIPROCESSING), 2, "drop"),
            epoch_of(numbers(8).sharding_round_robin_dispatch(), 2, "drop"),
            epoch_of(numbers(8).sharding_filter().sharding_round_robin_dispatch(), 2, "drop"),
            epoch_of(numbers(9).sharding_filter().fullsync().map(int), 2, "drop"),
            epoch_of(numbers(20).shuffle().sharding_filter(), 2, "drop", seed=None),
            dist_share_seed(2**64 - 1 - rank),
        ]

    first, second = on_ranks(2, run)
    assert first[:5] == [[0, 2, 4, 6]] * 5
    assert second[:5] == [[1, 3, 5, 7]] * 5
    assert sorted(first[5] + second[5]) == list(range(20))
    assert first[6] == second[6] == 2**64 - 1


@pytest.mark.parametrize(
    ("uneven", "expected"),
    [
        ("drop", [([0, 2], 1, 0), ([1, 3], 0, 0)]),
        ("pad", [([0, 2, 4], 0, 0), ([1, 3, "padding"], 0, 1)]),
        ("keep", [([0, 2, 4], 0, 0), ([1, 3], 0, 0)]),
    ],
)
def test_uneven_ranks_drop_pad_or_keep_and_say_so(uneven, expected):
    def run(rank):
        with loader_of(numbers(5).sharding_filter(), 2, uneven) as loader:
            items = iter(loader)
            got = ["padding" if items.padded else item for item in items]
            assert len(loader) == len(got)
            return got, items.dropped_steps, items.padded_steps

    assert on_ranks(2, run) == expected


@pytest.mark.parametrize("workers", [0, 2])
def test_without_a_length_one_ranks_error_raises_on_all_at_the_same_step(workers):
    def run(rank):
        got = []
        try:
            for item in loader_of(
                Through(numbers(900)).sharding_filter().map(lambda n: 1 / (n - 601)), workers, "drop"
            ):
                got.append(item)
        except Exception as error:
            return len(got), type(error), "division by zero" in str(error)

    assert on_ranks(2, run) == [(300, RankError, True), (300, ZeroDivisionError, True)]


def test_one_ranks_death_raises_on_the_other():
    def run(rank):
        graph = numbers(900).sharding_filter().map(lambda n: os._exit(1) if n == 601 else n)
        with pytest.raises(RankError, match="lost another rank"):
            epoch_of(graph, 0, "drop")
        return "raised"

    assert on_ranks(2, run) == ["raised", None]


def test_a_silent_rank_is_a_timeout_and_shutdown_does_not_wait_for_it():
    def run(rank):
        reading = DistributedReadingService()
        loader = DataLoader2(numbers(9).sharding_filter(), reading_service=reading)
        items = iter(loader)
        if rank == 0:
            loader._sync.connect()._timeout = 0.3  # only now, since starting up may take longer
            with pytest.raises(PrefetchTimeoutError):
                next(items)
        dist.barrier()
        return rank

    assert on_ranks(2, run) == [0, 1]


def test_ranks_that_leave_an_epoch_at_different_steps_are_told():
    def run(rank):
        loader = loader_of(numbers(9000).sharding_filter(), 0, "drop")
        items = iter(loader)
        next(items)
        with pytest.raises(RankError, match="out of step"):
            list(items if rank else loader)
        return rank

    assert on_ranks(2, run) == [0, 1]


def graph():
    return numbers(101).shuffle().sharding_filter().map(with_draws).batch(2)


def segment(world_size, workers, uneven, state, steps):
    def run(rank):
        with loader_of(graph(), workers, uneven, seed=None, state=state) as loader:
            items = iter(loader)
            got = [row[0] for batch in take(items, steps(rank)) for row in batch]
            return got, loader.state_dict(include_graph=False)

    results = on_ranks(world_size, run)
    return [item for got, _ in results for item in got], [state for _, state in results]


def test_an_epoch_survives_two_changes_of_layout():
    first, states = segment(2, 2, "drop", None, lambda rank: 5)
    second, states = segment(3, 0, "keep", states[1], lambda rank: 2 * rank)
    third = [row[0] for batch in epoch_of(graph(), 2, state=states) for row in batch]
    assert sorted(first + second + third) == list(range(101))


def test_padding_is_the_same_after_a_resume():
    def run(rank):
        def uneven():
            return numbers(12).sharding_filter().filter(lambda n: n % 2 == 0 or n == 1)

        with loader_of(uneven(), 0, "pad") as loader:
            items = iter(loader)
            take(items, 3)
            state = loader.state_dict(include_graph=False)
            return list(items), epoch_of(uneven(), 0, "pad", state=state)

    assert on_ranks(2, run) == [([6, 8, 10], [6, 8, 10])] * 2


def test_ranks_refuse_to_resume_in_different_epochs():
    def run(rank):
        with loader_of(graph(), 0, "keep") as loader:
            take(iter(loader), 99 if rank else 1)
            state = loader.state_dict(include_graph=False)
        with pytest.raises(StateError, match="list of all ranks"):
            epoch_of(graph(), 0, "keep", state=state)
        return rank

    assert on_ranks(2, run) == [0, 1]


def test_seed_per_item_gives_the_same_batches_and_draws_on_any_layout():
    def run(workers, uneven):
        recipe = (
            numbers(24).shuffle().batch(2).sharding_filter().map(lambda batch: list(map(with_draws, batch)))
        )
        return epoch_of(recipe, workers, uneven, seed_per_item=True)

    first, second = on_ranks(2, lambda rank: run(2, "drop"))
    assert (
        [batch for pair in zip(first, second, strict=True) for batch in pair] == run(0, None) == run(3, None)
    )


def test_a_pipe_that_ignores_the_level_keeps_its_rank():
    class LastCallWins(Through):
        def apply_sharding(self, num_of_instances, instance_id, sharding_group=None):
            self.share = slice(instance_id, None, num_of_instances)

        def __iter__(self):
            yield from list(self.source)[self.share]

    shares = on_ranks(2, lambda _: [epoch_of(LastCallWins(numbers(4)), n, "drop") for n in (0, 1)])
    assert shares == [[[0, 2]] * 2, [[1, 3]] * 2]


def test_workers_shuffle_and_draw_alike_on_ranks_that_divide_their_items_afterwards():
    def run(rank):
        drawn = numbers(24).shuffle().map(with_draws)
        return epoch_of(InMain(drawn).sharding_filter(), 1, "drop"), epoch_of(InMain(drawn), 1, "drop")

    (first, unsplit), (second, other) = on_ranks(2, run)
    assert sorted(item[0] for item in first + second) == list(range(24))
    assert len({item[1] for item in first + second}) == 24
    assert unsplit != other


@pytest.mark.parametrize("workers", [0, 2])
def test_a_group_of_one_rank_resumes_a_state_from_no_group(workers):
    graph = numbers(40).shuffle().sharding_filter().shuffle(buffer_size=8).map(with_draws)
    with loader_of(graph, workers) as loader:
        take(outputs := iter(loader), 10)
        state, rest = loader.state_dict(include_graph=False), list(outputs)
    assert on_ranks(1, lambda rank: epoch_of(graph, workers, "drop", state=state)) == [rest]


@pytest.mark.parametrize("other_step", [None, 2])
def test_ranks_refuse_to_resume_at_different_steps(other_step):
    graph = numbers(40).shuffle().sharding_filter()

    def resume(rank):
        states = {None: None}
        with loader_of(graph, uneven="drop") as loader:
            for step, _ in enumerate(loader, 1):
                states[step] = loader.state_dict(include_graph=False)
        with pytest.raises(StateError, match="different steps"):
            epoch_of(graph, uneven="drop", state=states[other_step if rank else 6])
        return len(epoch_of(graph, uneven="keep", state=states[other_step if rank else 6]))

    assert on_ranks(2, resume) == [14, 20 - (other_step or 0)]
