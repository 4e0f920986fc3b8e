"""`from_dataset` with a sampler or a batch sampler."""

import random
from collections.abc import Iterator

import pytest
import torch
from torch.utils import data as td

from dataloader2 import from_dataset
from dataloader2.error import RankError, ShardingError, StateError
from tests.dropin import data
from tests.reference.helpers import on_ranks, take

DATASET = list(range(24))
ORDERS = {
    "own generator": lambda: {
        "sampler": td.RandomSampler(DATASET, generator=torch.Generator().manual_seed(random.getrandbits(30))),
        "batch_size": 3,
    },
    "weighted": lambda: {"sampler": td.WeightedRandomSampler([1.0] * 24, 24, False), "batch_size": 3},
    "distributed": lambda: {"sampler": td.DistributedSampler(DATASET), "batch_size": 3},
    "batches": lambda: {"batch_sampler": td.BatchSampler(td.DistributedSampler(DATASET), 3, False)},
    "numpy": lambda: {"batch_sampler": td.BatchSampler(data.Eager(24), 3, False)},
}


class UsedUp(Iterator):
    def __next__(self):
        return next(self.rest)


class Rewinding(UsedUp):
    def __iter__(self):
        self.rest = iter([2, 0])
        return self


class OnlyIterated(td.Dataset):
    def __iter__(self):
        return iter([2, 0])


class Unsized(OnlyIterated):
    def __getitem__(self, index):
        return index


def build(workers=0, dataset=DATASET, **options):
    return from_dataset(
        dataset, num_workers=workers, collate_fn=list, multiprocessing_context="fork", **options
    )


@pytest.mark.parametrize("workers", [0, 2])
def test_the_batches_are_those_of_torch(workers):
    names = {name: name.upper() for name in "abcde"}
    for options in (
        {"sampler": "dabca", "batch_size": 2},
        {"batch_sampler": [["e"], ["a", "c", "b"], ["a"]]},
    ):
        with build(workers, names, **options) as loader:
            assert list(loader) == list(td.DataLoader(names, collate_fn=list, **options))
            assert (len(loader), loader.dataset is names) == (3, True)


def test_ranks_share_one_order_that_changes_and_resumes():
    def job(rank):
        seen = {}
        for name, options in ORDERS.items():
            with build(2, seed=1, **options()) as loader:
                first, start = list(loader), take(batches := iter(loader), 1)
                state, rest = loader.state_dict(), list(batches)
            with build(0, **options()) as resumed:
                resumed.load_state_dict(state)
                assert list(resumed) == rest, name
            seen[name] = first, start + rest
        return seen

    ranks = on_ranks(2, job)
    for name in ORDERS:
        epochs = [[n for rank in ranks for batch in rank[name][epoch] for n in batch] for epoch in (0, 1)]
        assert sorted(epochs[0]) == sorted(epochs[1]) == DATASET, name
        assert epochs[0] != epochs[1], name


def test_a_sampler_that_divides_the_data_itself_is_refused():
    def job(rank):
        with pytest.raises(ValueError, match="divide it again over 2"):
            list(build(sampler=td.DistributedSampler(DATASET, 4, rank)))
        with pytest.raises((ShardingError, RankError), match="different streams from the range"):
            list(build(sampler=range(rank, 24, 2), batch_size=2))
        return list(
            build(sampler=td.DistributedSampler(DATASET, shuffle=False), batch_size=12, distributed=False)
        )

    assert on_ranks(2, job) == [[DATASET[::2]], [DATASET[1::2]]]


def test_a_state_needs_the_same_sampler():
    take(iter(loader := build(sampler=td.RandomSampler(DATASET))), 2)
    with pytest.raises(StateError, match="RandomSampler"):
        build(sampler=td.SequentialSampler(DATASET)).load_state_dict(loader.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [0], "shuffle": True}, "leave out shuffle"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "leave out sampler, batch_size"),
        ({"sampler": iter([0])}, "only once"),
        ({"sampler": UsedUp()}, "only once"),
        ({"dataset": Unsized()}, "has no __len__"),
        ({"sampler": [0], "dataset": data.Streamed(3)}, "not read by index"),
    ],
)
def test_arguments_that_contradict_each_other(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(**options)


def test_a_sampler_with_a_generator_keeps_its_own_count():
    class Window(td.Sampler):
        def __init__(self):
            self.start, self.generator = 0, torch.Generator()

        def __iter__(self):
            self.start += 2
            return iter([self.start - 2, self.start - 1])

    loader = build(sampler=Window(), batch_size=2)
    assert [list(loader) for _ in range(3)] == [[[0, 1]], [[2, 3]], [[4, 5]]]


@pytest.mark.parametrize(
    "options", [{"sampler": Rewinding()}, {"dataset": Rewinding()}, {"dataset": OnlyIterated()}]
)
def test_what_starts_anew_is_not_refused(options):
    loader = build(batch_size=2, **options)
    assert take(loader, 3) == take(loader, 3) == [[2, 0]]


def test_a_distributed_sampler_may_come_before_its_process_group():
    def early(rank):
        return build(sampler=td.DistributedSampler(DATASET, 2, rank, shuffle=False), batch_size=12)

    loaders = [early(0), early(1)]
    with pytest.raises(ValueError, match="no process group"):
        list(early(0))

    def job(rank):
        return list(loaders[rank])

    assert on_ranks(2, job) == [[DATASET[::2]], [DATASET[1::2]]]
