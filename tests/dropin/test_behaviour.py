"""Faults, warnings, pinning and reading ahead. The suite checks the rest, as `reference-dataloader`."""

import copy
import multiprocessing
import os
import random
import signal
import threading
import time
from itertools import islice
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from torch.utils import data as td

from dataloader2 import DataLoader
from dataloader2._frontends import generators
from dataloader2._frontends.dataloader import iterator, sharing, workers
from dataloader2.error import WorkerError
from tests.dropin import data
from tests.reference.helpers import DEADLINE, on_ranks

pytestmark = pytest.mark.filterwarnings("error")


class Calling(td.Dataset):
    def __init__(self, function, size=6):
        self.function, self.size = function, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


def outcomes(loader):
    batches, found = iter(loader), []
    for _ in range(len(loader)):
        try:
            found.append(next(batches))
        except Exception as error:
            found.append(type(error))
    assert list(batches) == []
    return found


@pytest.mark.parametrize(
    ("odd", "error", "workers"),
    [
        (threading.Lock, TypeError, 2),
        (Unloadable, ValueError, 2),
        (iter(()).__next__, RuntimeError, 2),
        (iter(()).__next__, RuntimeError, 0),
    ],
)
def test_one_bad_sample_costs_one_batch(odd, error, workers):
    loader = DataLoader(Calling(lambda index: odd() if index == 2 else index), None, num_workers=workers)
    assert outcomes(loader) == [0, 1, error, 3, 4, 5]


def test_a_timeout_is_torchs_error_and_the_epoch_can_go_on():
    released = multiprocessing.Event()
    batches = iter(DataLoader(Calling(lambda i: released.wait() and i, 1), None, num_workers=1, timeout=0.2))
    with pytest.raises(RuntimeError, match=r"(?s)DataLoader timed out after 0.2 seconds.*in wait"):
        next(batches)
    released.set()
    for _ in range(DEADLINE * 5):
        try:
            assert list(batches) == [0]
            return
        except RuntimeError:
            pass
    pytest.fail("the batch never came")


def test_persistent_workers_are_replaced_after_a_death():
    loader = DataLoader(Calling(lambda i: os.getpid(), 50), None, num_workers=1, persistent_workers=True)
    os.kill(next(batches := iter(loader)), signal.SIGKILL)
    with pytest.raises(WorkerError, match="SIGKILL"):
        list(batches)
    with pytest.raises(RuntimeError, match="cannot go on"):
        next(batches)
    assert len(list(loader)) == 50


def test_a_failing_worker_init_fn_is_passed_on():
    with pytest.raises(ZeroDivisionError, match="worker process 1"):
        list(DataLoader(range(9), num_workers=2, worker_init_fn=lambda number: 1 / (1 - number)))


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_end_with_their_last_reference(persistent):
    loader = DataLoader(Calling(lambda i: os.getpid()), None, num_workers=2, persistent_workers=persistent)
    pids = list(islice(loader, 2))
    assert [psutil.pid_exists(pid) for pid in pids] == [persistent] * 2
    assert '"steps":2' in loader.state_dict()["position"][0]
    del loader
    assert not any(map(psutil.pid_exists, pids))


def test_two_iterators_are_independent():
    loader = DataLoader(range(4), None, num_workers=1)
    assert list(zip(loader, loader, strict=True)) == [(n, n) for n in range(4)]


def test_the_indices_of_the_last_batch_are_known():
    for count in (0, 2):
        for batch in (batches := iter(DataLoader(range(9), 2, True, num_workers=count))):
            assert batches._last_indices == batch.tolist()


def test_workers_run_ahead_only_where_nothing_can_tell(tmp_path):
    def loaded(wanted, holds=None, **options):
        (log := tmp_path / "log").write_bytes(b"")
        dataset = Calling(lambda index: os.write(descriptor, b"."), 100)
        dataset.holds, descriptor = holds, os.open(log, os.O_WRONLY | os.O_APPEND)
        next(batches := iter(DataLoader(dataset, num_workers=1, **options)))
        deadline = time.monotonic() + DEADLINE
        while log.stat().st_size < wanted and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.05)
        del batches
        os.close(descriptor)
        return log.stat().st_size

    assert loaded(10, shuffle=True, generator=torch.Generator()) >= 10
    assert loaded(5, prefetch_factor=4) == 5
    assert loaded(3, persistent_workers=True) == loaded(3, sampler=list(range(100))) == 3
    assert loaded(3, multiprocessing.Value("i")) == loaded(3, torch.zeros(1).share_memory_()) == 3


def warned_once(message, run):
    with pytest.warns(UserWarning, match=message) as caught:
        result = run()
    assert len([each for each in caught if "will create" not in str(each.message)]) == 1
    return result


@pytest.mark.parametrize("count", [0, 1])
def test_a_forgotten_set_epoch_is_kept_and_pointed_out(count):
    loader = DataLoader(range(9), None, sampler=td.DistributedSampler(range(9), 1, 0), num_workers=count)
    next(iter(loader))  # a peek is no epoch
    first = list(loader)
    assert warned_once("set_epoch", lambda: [list(loader), list(loader)]) == [first, first]


@pytest.mark.parametrize(("shuffles", "init"), [(False, None), (True, None), (False, data.seed_worker)])
def test_a_stream_that_every_worker_reads_is_kept_and_pointed_out(shuffles, init):
    class Whole(td.IterableDataset):
        def __iter__(self):
            return iter(random.sample(range(20), 20) if shuffles else range(20))

    loader = DataLoader(Whole(), None, num_workers=2, worker_init_fn=init)
    assert len(warned_once("Every worker reads all of Whole", lambda: [*loader, *loader])) == 80


def test_a_generator_that_workers_share_is_pointed_out():
    own = np.random.default_rng(0)
    loader = DataLoader(Calling(lambda index: own.random()), None, num_workers=2)
    numbers = warned_once("starts from the same state", lambda: list(loader))
    assert numbers[::2] == numbers[1::2]


def test_a_change_that_persistent_workers_miss_is_pointed_out():
    loader = DataLoader(data.Indexed(4), num_workers=1, persistent_workers=True)
    list(loader), list(loader)
    loader.dataset.version = 1
    assert "version 0" in warned_once("persistent_workers=False", lambda: list(loader))[0]["seen"][0]


def test_a_batch_size_that_changes_inside_an_epoch():
    def sizes(loader):
        found = []
        for batch in loader:
            found.append(len(batch))
            loader.batch_sampler.batch_size = 5
        return found

    paced = {"dataset": range(40), "batch_size": 2, "num_workers": 1, "prefetch_factor": 2}
    assert sizes(DataLoader(**paced)) == sizes(td.DataLoader(**paced))
    for size in (40, 9000):
        late = DataLoader(range(size), 2, num_workers=1)
        assert sum(warned_once("Pass prefetch_factor", lambda late=late: sizes(late))) == size


def test_pinning_without_an_accelerator_warns(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    assert warned_once("nothing is pinned", lambda: list(DataLoader([1], None, pin_memory=True))) == [1]


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("dataset", [data.Indexed(20, draws=("torch",)), data.Counting(20)])
def test_batches_are_pinned_on_a_thread_of_the_consumers_device(dataset, in_order, monkeypatch):
    devices = threading.local()
    monkeypatch.setattr(iterator, "why_not_pinned", lambda: None)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 3)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: setattr(devices, "index", index))
    monkeypatch.setattr(workers, "pin_as_torch", lambda batch: batch | {"device": devices.index})
    loader, again = (DataLoader(dataset, 2, num_workers=2, pin_memory=True, in_order=in_order) for _ in "ab")
    first = list(islice(batches := iter(loader), 3))
    again.load_state_dict(loader.state_dict())
    rest, resumed = list(batches), list(again)
    assert {batch["device"] for batch in first + rest} == {3}
    assert sorted(n for batch in first + resumed for n in data.ids_of(batch)) == list(range(20))
    assert not in_order or data.bits(resumed) == data.bits(rest)


def test_ranks_shard_and_shuffle_a_datapipe_as_with_torch():
    def job(rank):
        pipe = td.datapipes.iter.IterableWrapper(range(30)).shuffle().sharding_filter()
        seen = []
        for loader_class in (td.DataLoader, DataLoader):
            for count in (0, 2):
                torch.manual_seed(rank)
                seen.append([*(loader := loader_class(pipe, None, num_workers=count)), *loader])
        return seen

    for seen in on_ranks(2, job):
        assert seen[:2] == seen[2:]


def test_the_follower_misses_no_draw():
    follower, order = generators.Follower(), random.Random(0)
    for _ in range(300):
        for name in order.sample(list(data.DRAWS), order.randrange(2)):
            data.DRAWS[name]()
        follower.update()
        now = data.generators()
        generators.set_globals(follower.used)
        assert data.generators() == now
    data.seed_all(0)
    generators.set_globals(follower.used)
    assert data.generators() == now


def test_persistent_workers_follow_a_replaced_sampler_and_send_writable_arrays():
    dataset = Calling(lambda index: np.frombuffer(bytes([index]), np.uint8))
    loader = DataLoader(dataset, 6, num_workers=1, persistent_workers=True, collate_fn=list)
    list(loader)
    loader.batch_sampler.sampler = [4, 2]
    assert [(array[0], array.flags.writeable) for array in next(iter(loader))] == [(4, True), (2, True)]


def test_a_stream_is_closed_when_its_epoch_is_left(tmp_path):
    class Closing(td.IterableDataset):
        def __iter__(self):
            try:
                yield from range(10**9)
            finally:
                (tmp_path / "closed").touch()

    next(iter(DataLoader(Closing(), num_workers=1, prefetch_factor=1)))
    assert (tmp_path / "closed").exists()


def test_a_sample_in_progress_is_finished_when_its_epoch_is_left(tmp_path):
    def cache(index):
        begun.set()
        time.sleep(1.2)
        (tmp_path / "cache").touch()

    begun = multiprocessing.Event()
    batches = iter(DataLoader(Calling(cache, 1), None, num_workers=1))
    assert begun.wait(DEADLINE)
    del batches
    assert (tmp_path / "cache").exists()


def test_a_state_of_a_global_generator_is_that_of_a_private_one():
    random.seed(3), np.random.seed(3)
    private = {"random": random.Random(3), "numpy": np.random.RandomState(3)}
    for count in (0, 1, 700):
        for name, draw in (("random", lambda each: each.gauss(0, 1)), ("numpy", lambda each: each.randn())):
            for _ in range(count):
                assert draw(generators.GLOBALS[name]) == draw(private[name])
            state, expected = generators.global_states([name]), draw(copy.deepcopy(private[name]))
            draw(generators.GLOBALS[name])
            generators.set_state(private[name], state[name])
            generators.set_globals(state)
            assert draw(generators.GLOBALS[name]) == draw(private[name]) == expected


def changed_in_place(loader_class):
    """More tensors than the loader looks at among attributes."""
    dataset = [torch.zeros(()) for _ in range(40)]
    loader = loader_class(
        dataset, 40, num_workers=1, persistent_workers=True, multiprocessing_context="forkserver"
    )
    list(loader)
    dataset[-1] += 1
    return next(iter(loader))[-1].item()


@pytest.mark.exhaustive
def test_workers_that_are_not_forked_see_a_change_in_place_or_it_is_pointed_out(monkeypatch):
    assert changed_in_place(DataLoader) == changed_in_place(td.DataLoader) == 1
    monkeypatch.setattr(sharing.shutil, "disk_usage", lambda path: SimpleNamespace(free=100))
    assert warned_once("share_memory_", lambda: changed_in_place(DataLoader)) == 0


def test_tensors_are_shared_unless_numpy_views_one():
    rows = [{"x": torch.zeros(3), "lock": multiprocessing.Lock(), "f": lambda: 0} for _ in range(2)]
    view = rows[1]["x"].numpy()[1:]
    assert not (tensors := sharing.Tensors(rows, view)).shared
    assert not tensors.copy_is_stale
    rows[0]["x"][0] = 1
    assert tensors.copy_is_stale
    assert sharing.Tensors(Calling(rows[0])).shared
    assert [row["x"].is_shared() for row in rows] == [True, False]
