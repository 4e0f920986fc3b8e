"""Errors, deaths and stalls in one rank."""

import ctypes
import io
import os
import select
import signal
import sys
import threading
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from dataloader2._executors.transport.failure import Failure
from dataloader2.error import WorkerError
from tests.reference.helpers import DEADLINE, epoch_of, loader_of, numbers, on_ranks, take


class TwoPartError(Exception):
    def __init__(self, code, *, place):
        super().__init__(f"{code} at {place}")
        self.code, self.lock = code, threading.Lock()


def at(number, action):
    def transform(item):
        if item == number:
            action()
        return item

    return transform


def throw(error):
    raise error


def text_of(error):
    return "\n".join([str(error), *getattr(error, "__notes__", [])])


@pytest.mark.parametrize(
    ("error", "kept"),
    [
        (ValueError("bad"), {}),
        (KeyError("name"), {}),
        (KeyError(5), {"args": (5,)}),
        (FileNotFoundError(2, "gone", "a.txt"), {"errno": 2, "filename": "a.txt"}),
        (TwoPartError(3, place="here"), {"code": 3}),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"), {"start": 0}),
        (urllib.error.HTTPError("url", 404, "missing", {}, io.BytesIO()), {"code": 404}),
    ],
)
def test_an_exception_keeps_its_type_message_and_attributes(error, kept):
    rebuilt = Failure.of(error, "worker process 1").exception()
    assert type(rebuilt) is type(error)
    assert {name: getattr(rebuilt, name) for name in kept} == kept
    assert str(error) in text_of(rebuilt)
    assert f"Caught {type(error).__name__} in worker process 1.\nOriginal Traceback" in text_of(rebuilt)


def test_an_exception_whose_class_cannot_travel_becomes_its_nearest_base():
    class LocalError(LookupError):
        pass

    rebuilt = Failure.of(LocalError("mine"), "worker process 0").exception()
    assert type(rebuilt) is LookupError
    assert "LocalError: mine" in str(rebuilt)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_follows_the_items_before_it_and_leaves_a_valid_state(workers):
    def graph(action):
        return numbers(900).sharding_filter().map(at(700, action))

    loader = loader_of(graph(lambda: throw(KeyError(5))), workers)
    items = iter(loader)
    assert take(items, 700) == list(range(700))
    with pytest.raises(KeyError) as caught:
        next(items)
    assert caught.value.args == (5,)
    state = loader.state_dict(include_graph=False)
    assert epoch_of(graph(list), workers, state=state) == list(range(700, 900))


@pytest.mark.parametrize("workers", [0, 1])
def test_stop_iteration_from_a_transform_is_not_the_end(workers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        epoch_of(numbers(4).sharding_filter().map(at(2, lambda: throw(StopIteration()))), workers)


def test_an_error_in_the_dispatcher_names_it():
    graph = numbers(9).map(at(4, lambda: throw(ValueError("early")))).sharding_round_robin_dispatch()
    with pytest.raises(ValueError, match=r"(?s)in dispatching process.*early"):
        epoch_of(graph, 2)


def test_an_item_that_cannot_be_pickled_raises():
    with pytest.raises(TypeError, match="must be picklable"):
        epoch_of(numbers(2).map(lambda _: threading.Lock()), 1)


@pytest.mark.parametrize("init", [lambda *_: throw(AssertionError("no")), lambda *_: None])
def test_a_failing_init_function_raises(init):
    with pytest.raises(AssertionError, match="worker process 0"):
        epoch_of(numbers(2), 1, worker_init_fn=init)


@pytest.mark.parametrize(
    ("dispatched", "action", "message"),
    [
        (False, lambda: os.kill(os.getpid(), signal.SIGKILL), "worker process 1 .* signal 9 .SIGKILL"),
        (False, lambda: os._exit(0), "worker process 1 .* exit code 0"),
        (True, lambda: os.kill(os.getpid(), signal.SIGKILL), "dispatching process .*SIGKILL"),
    ],
)
def test_a_death_names_the_process_and_the_cause(dispatched, action, message):
    source = numbers(20) if dispatched else numbers(20).sharding_filter()
    graph = source.map(at(5, action))
    with pytest.raises(WorkerError, match=message):
        epoch_of(graph.sharding_round_robin_dispatch() if dispatched else graph, 2)


def test_a_fork_made_by_a_transform_does_not_hide_the_workers_death():
    released, release = os.pipe()

    def fork_and_die():
        if os.fork() == 0:
            os.close(release)
            os.read(released, 1)
        os._exit(3)

    try:
        with pytest.raises(WorkerError, match="exit code 3"):
            epoch_of(numbers(2).map(at(1, fork_and_die)), 1, timeout=DEADLINE)
    finally:
        os.close(release)
        os.close(released)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a worker needs the GIL to leave")
def test_a_worker_that_holds_the_gil_dies_with_its_owner():
    watch, held = os.pipe()

    def hold_the_gil_and_kill_the_owner():
        ctypes.PyDLL(None).kill(os.getppid(), signal.SIGKILL)
        ctypes.PyDLL(None).sleep(2 * DEADLINE)

    def own(rank):
        loader = loader_of(numbers(1).map(at(0, hold_the_gil_and_kill_the_owner)), 1)
        list(ThreadPoolExecutor().submit(iter, loader).result())

    assert on_ranks(1, own) == [None]
    os.close(held)
    assert select.select([watch], [], [], DEADLINE)[0], "the worker still holds the pipe"
    os.close(watch)


def test_a_stall_shows_where_the_worker_stands():
    def stuck_here():
        time.sleep(DEADLINE)

    with pytest.raises(TimeoutError, match="stuck_here"):
        epoch_of(numbers(4).map(at(0, stuck_here)), 1, timeout=1)


def test_a_finished_item_does_not_wait_for_a_slow_one_and_shutdown_kills_a_stopped_worker():
    graph = numbers(9000).map(lambda n: time.sleep(2 * DEADLINE) if n == 5001 else os.getpid())
    with loader_of(graph, 1, timeout=DEADLINE) as loader:
        pid = take(iter(loader), 5001)[-1]
        os.kill(pid, signal.SIGSTOP)
    assert not psutil.pid_exists(pid)


def test_dropping_a_loader_stops_its_workers():
    pid = next(iter(loader_of(numbers(9000).map(lambda _: os.getpid()), 1)))
    assert not psutil.pid_exists(pid)
