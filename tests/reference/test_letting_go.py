"""What a paused pipe or a failed loader must not hold up."""

import gc
import os
import signal
import threading
import weakref

import pytest

from dataloader2.error import WorkerError
from tests.reference.helpers import DEADLINE, InMain, loader_of, numbers, take


def test_a_paused_prefetcher_still_serves_a_reader():
    """In a dispatcher, the thread that reads is the one that must hear the resume."""
    pipe, got = numbers(9).prefetch(1), []
    items = iter(pipe)
    next(items)
    pipe.pause()
    reader = threading.Thread(target=lambda: got.extend(take(items, 4)), daemon=True)
    reader.start()
    reader.join(DEADLINE)
    pipe._end_pass()
    assert got == [1, 2, 3, 4]


class Batch:
    pass


def die(item):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("prefetch_in_main", [False, True])
def test_a_failed_loader_keeps_nothing_of_its_consumer(prefetch_in_main):
    graph = numbers(4).sharding_filter().map(die)
    loader = loader_of(InMain(graph).prefetch(2) if prefetch_in_main else graph, 1)

    def consume():
        batch = Batch()
        with pytest.raises(WorkerError):
            list(loader)
        return weakref.ref(batch)

    batch = consume()
    gc.collect()
    assert batch() is None


@pytest.mark.parametrize("fails", [False, True])
def test_a_prefetcher_that_was_stopped_in_a_read_keeps_nothing_of_it(fails):
    reading, stopped, made = threading.Event(), threading.Event(), []

    def load(number):
        made.append(weakref.ref(batch := Batch()))
        if number:
            reading.set()
            stopped.wait(DEADLINE)
            if fails:
                raise OSError
        return batch

    pipe = numbers(2).map(load).prefetch(1)
    next(items := iter(pipe))
    assert reading.wait(DEADLINE)
    pipe._end_pass(0)
    stopped.set()
    pipe._end_pass(None)
    items.close()
    gc.collect()
    assert made[1]() is None
