"""An ordinary Dataset behind `from_dataset`."""

import json
import multiprocessing
import random

import numpy as np
import psutil
import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset, get_worker_info

from dataloader2 import from_dataset
from dataloader2._frontends.dataset.indices import RankBatcher
from dataloader2.error import StateError
from tests.reference.helpers import numbers, on_ranks, quick, take, with_draws

pytestmark = pytest.mark.filterwarnings("error")


class Drawing:
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return with_draws(index)


class Shuffling(IterableDataset):
    """It shuffles by the global generator, and knows nothing of workers."""

    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __iter__(self):
        return map(with_draws, random.sample(range(self.size), self.size))


class ByWorker(Shuffling):
    """The recipe of torch's documentation."""

    def __iter__(self):
        info = get_worker_info()
        mine = range(self.size) if info is None else range(info.id, self.size, info.num_workers)
        return map(with_draws, random.sample(mine, len(mine)))


class ByWorkerAndRank(ByWorker):
    def __iter__(self):
        return (item for item in super().__iter__() if item[0] // 2 % 2 == dist.get_rank())


def loader(dataset, workers=0, **options):
    options = {"batch_size": 3, "shuffle": True, "collate_fn": list, "seed": 5, **options}
    return from_dataset(dataset, num_workers=workers, multiprocessing_context="fork", **options)


def ids(*batch_lists):
    return sorted(sample[0] for batches in batch_lists for batch in batches for sample in batch)


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize(("batch_size", "drop_last"), [(None, False), (1, False), (4, False), (4, True)])
def test_one_rank_gets_the_batches_of_torchs_dataloader(workers, batch_size, drop_last):
    dataset = [{"x": np.full(3, n), "pair": (n, n / 2)} for n in range(23)]
    expected = list(DataLoader(dataset, batch_size, drop_last=drop_last))
    with from_dataset(dataset, batch_size, num_workers=workers, drop_last=drop_last) as ours:
        torch.testing.assert_close(list(ours), expected)
        assert len(ours) == len(expected)


@quick
@given(st.integers(0, 60), st.integers(1, 5), st.integers(1, 6), st.booleans())
def test_each_rank_gets_the_batches_of_a_distributed_sampler_unpadded(size, ranks, batch_size, drop_last):
    pipe = RankBatcher(numbers(size), batch_size, drop_last)
    pipe.world_size = ranks
    batches = [*iter(pipe)]
    assert len(pipe) == len(batches)
    for rank in range(ranks):
        share = list(DistributedSampler(range(size), ranks, rank, shuffle=False))[
            : len(range(rank, size, ranks))
        ]
        assert batches[rank::ranks] == list(
            DataLoader(share, batch_size, drop_last=drop_last, collate_fn=list)
        )


def test_getitems_is_given_whole_batches():
    class AtOnce(Drawing):
        def __getitems__(self, indices):
            return {"indices": indices}

    batches = list(loader(AtOnce(5), shuffle=False, collate_fn=lambda batch: batch))
    assert batches == [{"indices": [0, 1, 2]}, {"indices": [3, 4]}]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("kind", "divides"),
    [
        (Drawing, None),
        (Shuffling, None),
        (ByWorker, None),
        (ByWorker, "workers"),
        (ByWorkerAndRank, "workers and ranks"),
    ],
)
def test_ranks_divide_the_data_draw_apart_and_resume_exactly(kind, divides, workers):
    def run(rank):
        torch.manual_seed(rank)
        options = {"divides_itself": divides, "seed": None}
        with loader(kind(40), workers, **options) as first:
            batches = iter(first)
            head, state = take(batches, 3), json.dumps(first.state_dict())
            rest, second_epoch = list(batches), list(first)
        with loader(kind(40), workers, **options) as resumed:
            resumed.load_state_dict(json.loads(state))
            assert (list(resumed), list(resumed)) == (rest, second_epoch)
        return head + rest, second_epoch

    (zero, zero_later), (one, one_later) = on_ranks(2, run)
    assert ids(zero, one) == ids(zero_later, one_later) == list(range(40))
    assert len(zero) == len(one)
    assert [sample[0] for batch in zero for sample in batch] != [s[0] for batch in zero_later for s in batch]
    draws = [sample[1:] for batch in zero + one + zero_later + one_later for sample in batch]
    assert [len(set(column)) for column in zip(*draws, strict=True)] == [80] * 3


@pytest.mark.parametrize("kind", [Drawing, Shuffling])
def test_an_epoch_goes_on_with_other_ranks_and_workers(kind):
    def segment(state, workers, steps):
        def run(rank):
            with loader(kind(54), workers) as resumed:
                if state is not None:
                    resumed.load_state_dict(state)
                return take(iter(resumed), steps), resumed.state_dict()

        return run

    first = on_ranks(2, segment(None, 2, 3))
    second = on_ranks(1, segment(first[0][1], 0, 2))
    third = on_ranks(3, segment(second[0][1], 2, None))
    assert ids(*(batches for batches, _ in first + second + third)) == list(range(54))


def test_evaluation_keeps_the_tail_and_one_rank_may_read_alone():
    def run(rank):
        kept = list(loader(Drawing(7), shuffle=False, uneven="keep"))
        return kept, list(loader(Drawing(7), distributed=False)) if rank == 0 else None

    (zero, alone), (one, _) = on_ranks(2, run)
    assert ids(zero, one) == ids(alone) == list(range(7))


def test_a_job_of_several_ranks_with_no_process_group_is_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    early = loader(Drawing(7))
    with pytest.raises(TypeError, match="no length yet"):
        len(early)
    with pytest.raises(RuntimeError, match="init_process_group"):
        iter(early)


def test_torchs_seed_governs_a_loader_that_is_given_none():
    def epoch(seed):
        torch.manual_seed(seed)
        return list(loader(Drawing(20), seed=None))

    assert epoch(1) == epoch(1) != epoch(2)


class Ranged(IterableDataset):
    start, step, inits = 0, 1, 0

    def __iter__(self):
        return ((n, self.inits) for n in range(self.start, 12, self.step))


def divide(worker):
    info = get_worker_info()
    info.dataset.start, info.dataset.step = worker, info.num_workers
    info.dataset.inits += 1


@pytest.mark.parametrize("divides", [None, "workers"])
def test_a_worker_init_fn_runs_once_on_the_workers_dataset(divides):
    with loader(Ranged(), 2, worker_init_fn=divide, divides_itself=divides) as twice:
        for _ in range(2):
            assert sorted(sample for batch in twice for sample in batch) == [(n, 1) for n in range(12)]


def test_a_streams_error_follows_the_samples_before_it():
    class Failing(IterableDataset):
        def __iter__(self):
            yield from range(4)
            raise OSError("gone")

    batches = iter(from_dataset(Failing(), 3))
    assert next(batches).tolist() == [0, 1, 2]
    with pytest.raises(OSError, match="gone"):
        next(batches)


@pytest.mark.parametrize("for_lightning", [False, True])
def test_a_state_after_the_last_step(for_lightning):
    first, resumed = (loader(Drawing(9), for_lightning=for_lightning) for _ in range(2))
    take(iter(first), len(first))
    resumed.load_state_dict(first.state_dict())
    if for_lightning:
        assert list(resumed) == list(first)
    else:
        with pytest.warns(UserWarning, match="set_epoch"):
            assert list(resumed) == []


@pytest.mark.parametrize("workers", [0, 2])
def test_for_lightning_a_state_may_be_loaded_after_iter(workers):
    with loader(Drawing(30), workers) as first, loader(Drawing(30), workers, for_lightning=True) as resumed:
        batches = iter(first)
        take(batches, 3)
        stale = iter(resumed)
        resumed.load_state_dict(first.state_dict())
        with pytest.raises(RuntimeError, match="invalidated"):
            next(stale)
        assert (list(resumed), list(resumed)) == (list(batches), list(first))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("loaded", [False, True], ids=["no state", "an epoch that was ended early"])
def test_for_lightning_the_loader_moves_on_to_the_epoch_that_is_announced(workers, loaded):
    with loader(Drawing(9), workers) as first, loader(Drawing(9), workers, for_lightning=True) as resumed:
        take(iter(first), 2)
        if loaded:
            resumed.load_state_dict(first.state_dict())
        epochs = [None, *(list(first) for _ in range(5))]
        announce = resumed.batch_sampler.sampler.set_epoch
        batches = iter(resumed)  # Lightning's first iterator precedes the announcement, and the others follow
        announce(2)
        assert list(batches) == epochs[2]
        for announced, expected in (3, 3), (0, 4):
            announce(announced)
            assert list(resumed) == epochs[expected]
        assert not hasattr(first, "batch_sampler")


def test_for_lightning_a_state_in_the_announced_epoch_keeps_its_position():
    first, resumed = loader(Drawing(9)), loader(Drawing(9), for_lightning=True)
    list(first)
    take(rest := iter(first), 1)
    resumed.load_state_dict(first.state_dict())
    batches = iter(resumed)
    resumed.batch_sampler.sampler.set_epoch(1)
    assert list(batches) == list(rest)


def test_for_lightning_a_loader_with_no_length_warns_and_saves():
    first, resumed = (loader(Ranged(), for_lightning=True) for _ in range(2))
    take(rest := iter(first), 1)
    with pytest.warns(UserWarning, match="limit_train_batches"):
        resumed.load_state_dict(first.state_dict())
    assert list(resumed) == list(rest)


class ShuffledByWorkerSeed(IterableDataset):
    def __init__(self, over_ranks):
        self.rank, self.ranks = (dist.get_rank(), 2) if over_ranks else (0, 1)

    def __iter__(self):
        info = get_worker_info()
        order = random.Random(info.seed - info.id).sample(range(48), 48)
        return ((n,) for n in order[self.rank :: self.ranks][info.id :: info.num_workers])


@pytest.mark.parametrize("divides", ["workers", "workers and ranks"])
def test_a_dataset_may_shuffle_by_the_common_seed_before_it_divides(divides):
    def run(rank):
        dataset = ShuffledByWorkerSeed(over_ranks=divides != "workers")
        with loader(dataset, 2, shuffle=False, divides_itself=divides) as twice:
            return list(twice), list(twice)

    zero, one = on_ranks(2, run)
    assert ids(zero[0], one[0]) == ids(zero[1], one[1]) == list(range(48))
    assert zero[0] != zero[1]


def test_a_dataset_that_has_grown_is_refused():
    dataset = Drawing(6)
    growing = loader(dataset)
    list(growing)
    dataset.size = 9
    with pytest.raises(RuntimeError, match=r"had 6 samples .* now has 9"):
        list(growing)


def test_a_rank_that_inherits_the_loader_stops_its_workers():
    inherited = loader(Drawing(6), 2)

    def run(rank):
        with inherited:
            list(inherited)
            running = psutil.Process().children()
        return len(running), len(psutil.Process().children())

    assert on_ranks(1, run) == [(2, 0)]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_pins_itself_by_torchs_recipe(monkeypatch, workers):
    for name, result in ("is_available", True), ("current_device_index", 0), ("set_device_index", None):
        monkeypatch.setattr(torch.accelerator, name, lambda *_, result=result: result)
    with loader(range(3), workers, collate_fn=Pinnable, pin_memory=True) as pinning:
        assert list(pinning) == ["pinned"]


class Pinnable:
    def __init__(self, samples):
        self.samples = samples

    def pin_memory(self):
        return "pinned"


def test_a_state_of_another_batch_size_is_refused():
    with pytest.raises(StateError, match="batch_size=3"):
        loader(Drawing(9), batch_size=4).load_state_dict(loader(Drawing(9)).state_dict())


def test_it_travels_to_a_spawned_worker_and_only_what_is_shared_stays_so(tmp_path):
    mapped = torch.from_file(str(tmp_path / "mapped"), shared=True, size=6)
    dataset = TensorDataset(private := torch.ones(6), shared := torch.zeros(6).share_memory_(), mapped)
    options = {"num_workers": 1, "multiprocessing_context": multiprocessing.get_context("spawn")}
    with from_dataset(dataset, 4, collate_fn=lambda rows: int(sum(map(sum, rows))), **options) as spawned:
        assert list(spawned) == [4, 2]
        shared += 10
        assert list(spawned) == [44, 22]
    assert not private.is_shared()


def test_a_stream_that_keeps_a_generator_is_warned_of():
    dataset = Shuffling(9)
    dataset.rng = random.Random(0)
    with pytest.warns(UserWarning, match="Shuffling keeps the generator 'rng'"):
        from_dataset(dataset)


def test_a_state_does_not_depend_on_pinning_or_collation(monkeypatch):
    def state(**options):
        return from_dataset(Drawing(9), 2, seed=0, **options).state_dict()

    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    for options in ({"pin_memory": True}, {"pin_memory": True, "num_workers": 2}, {"collate_fn": list}):
        from_dataset(Drawing(9), 2, **options).load_state_dict(state())
        assert state(**options) == state()


@pytest.mark.skipif(torch.accelerator.is_available(), reason="there is a device to pin for")
def test_pin_memory_without_a_device_only_warns():
    with pytest.warns(UserWarning, match="nothing is pinned"):
        assert len(list(from_dataset(range(4), 2, pin_memory=True))) == 2


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (numbers(3), {}, "Give it to DataLoader2"),
        ((n for n in range(3)), {}, "only once"),
        (7, {}, "needs __getitem__"),
        (range(3), {"batch_size": 0}, "positive"),
        (range(3), {"batch_size": None, "drop_last": True}, "needs a batch_size"),
        (range(3), {"num_workers": -1}, "num_workers"),
        (range(3), {"divides_itself": "workers"}, "read by index"),
        (Ranged(), {"divides_itself": "ranks"}, "one of"),
    ],
)
def test_wrong_arguments_name_the_fix(dataset, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        from_dataset(dataset, **options)
