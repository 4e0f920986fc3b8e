"""Passes that are left early, Ctrl-C, other threads and the interpreter's exit."""

import logging
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.distributed as dist

from dataloader2 import DataLoader2, DistributedReadingService, from_dataset
from dataloader2._core import rng
from dataloader2._core.collectives import store
from dataloader2.error import PrefetchTimeoutError, RankError
from tests.reference.ctrl_c import Interrupter
from tests.reference.helpers import DEADLINE, InMain, epoch_of, loader_of, numbers, on_ranks, take, with_draws

SIZE = 300


def slow(item):
    time.sleep(0.0002)
    return item


def source():
    return numbers(SIZE).sharding_filter().map(slow)


def zipped(pipe):
    left, right = pipe.fork(2)
    return left.zip(right.in_memory_cache()).map(lambda pair: pair[1])


CACHED = {
    "behind a dispatcher": lambda: numbers(SIZE).sharding_round_robin_dispatch().map(slow).in_memory_cache(),
    "in a dispatcher": lambda: numbers(SIZE).map(slow).in_memory_cache().sharding_round_robin_dispatch(),
    "between prefetchers": lambda: source().prefetch(2).in_memory_cache().prefetch(SIZE),
    "behind a thread pool": lambda: source().threadpool_map(slow).in_memory_cache().prefetch(SIZE),
    "behind the workers": lambda: InMain(source()).in_memory_cache().prefetch(SIZE),
    "behind a fork": lambda: zipped(source()).prefetch(SIZE),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("graph", CACHED)
def test_a_pass_that_was_left_does_not_fill_a_cache(graph):
    with loader_of(CACHED[graph]().batch(20), 2) as loader:
        for steps in 1, 3:
            take(iter(loader), steps)
        for _ in range(2):
            assert sorted(n for batch in loader for n in batch) == list(range(SIZE))


def interrupted(items, call):
    """The items before the interrupt."""
    got = []
    sys.settrace(Interrupter(call))
    try:
        with pytest.raises(KeyboardInterrupt):
            got.extend(items)
    finally:
        sys.settrace(None)
    return got


@pytest.mark.parametrize(("workers", "calls"), [(0, range(1, 400, 5)), (2, range(1, 90, 17))])
def test_after_ctrl_c_anywhere_the_epoch_goes_on_and_the_callers_generators_are_back(workers, calls):
    graph = numbers(60).shuffle().sharding_filter().map(with_draws)
    with loader_of(graph, workers) as loader:
        expected = list(loader), list(loader)
    for call in calls:
        with loader_of(graph, workers) as loader:
            items, before = iter(loader), (rng.snapshot(), np.random.get_bit_generator())
            head = interrupted(items, call)
            assert (rng.snapshot(), np.random.get_bit_generator()) == before, call
            state = loader.state_dict(include_graph=False)
            assert (head + list(items), list(loader)) == expected, call
        assert head + epoch_of(graph, workers, state=state) == expected[0], call


def test_after_ctrl_c_in_a_transform_a_cache_is_still_whole():
    pending = [17]

    def transform(item):
        if item in pending:
            pending.clear()
            signal.raise_signal(signal.SIGINT)
        return item

    with loader_of(numbers(40).map(transform).in_memory_cache()) as loader:
        with pytest.raises(KeyboardInterrupt):
            list(loader)
        assert list(loader) == list(loader) == list(range(40))


def test_loaders_on_several_threads_keep_their_own_random_numbers_and_leave_the_callers():
    def epoch(seed):
        return epoch_of(numbers(SIZE).sharding_filter().map(slow).map(with_draws), seed=seed)

    expected = [epoch(seed) for seed in range(3)]
    random.random(), np.random.randn(), torch.rand(())
    before = rng.snapshot()
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(epoch, range(3))) == expected
    assert rng.snapshot() == before


class CtrlC(logging.Handler):
    def emit(self, record):
        self.text = record.getMessage()
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("epochs_together", [0, 1])
def test_a_rank_that_begins_an_epoch_alone_says_so_and_can_be_interrupted(monkeypatch, epochs_together):
    def run(rank):
        loader = from_dataset(range(8), 2)
        for _ in range(epochs_together):
            list(loader)
        if rank:
            return dist.barrier()
        monkeypatch.setattr(store, "QUIET_SECONDS", 0.05)
        logging.getLogger("dataloader2").addHandler(handler := CtrlC())
        with pytest.raises(KeyboardInterrupt):
            list(loader)
        dist.barrier()
        return handler.text

    text = on_ranks(2, run)[0]
    assert "Rank 0 is waiting for" in text
    assert "distributed=False" in text


def test_a_rank_that_waits_in_vain_names_the_fix():
    def run(rank):
        if not rank:
            with pytest.raises(PrefetchTimeoutError) as error:
                list(DataLoader2(numbers(4).sharding_filter(), None, DistributedReadingService(0.1)))
            return error.value.__notes__[0]
        return None

    assert "distributed=False" in on_ranks(2, run)[0]


def test_a_socket_that_cannot_open_says_what_it_is_for():
    def run(rank):
        os.environ["GLOO_SOCKET_IFNAME"] = "no-such-nic"
        with pytest.raises(RankError) as error:
            list(from_dataset(range(8)))
        return str(error.value)

    for text in on_ranks(2, run):
        assert "NCCL" in text
        assert "Set GLOO_SOCKET_IFNAME" in text


NEVER_SHUT_DOWN = """
import builtins, dataloader2
from dataloader2.datapipes.iter import IterableWrapper

# Kept from being collected until the modules are torn down, as dill does to them.
import sys
builtins.kept = [*sys.modules.values()]
for service in dataloader2.InProcessReadingService(), dataloader2.MultiProcessingReadingService(1):
    loader = dataloader2.DataLoader2(IterableWrapper(range(99)).sharding_filter().prefetch(2), None, service)
    dataloader2.kept = builtins.kept = [builtins.kept, service, loader, next(iter(loader))]
"""


def test_a_script_that_never_shuts_down_ends_quietly():
    done = subprocess.run(
        [sys.executable, "-c", NEVER_SHUT_DOWN], capture_output=True, text=True, timeout=DEADLINE
    )
    assert (done.returncode, done.stderr) == (0, "")
