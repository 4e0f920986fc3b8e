"""The leak scan sees what a process holds, and nothing of other jobs."""

import mmap
import os
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import psutil
import pytest

from loaderproof._checkers.leaks import holdings
from loaderproof._harness.controller.resources import ResourceMonitor, role

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="shared memory is read from /proc")


def snapshot(monitor):
    return monitor.snapshot([psutil.Process()], ranks=[os.getpid()])


@pytest.fixture
def segment():
    path = Path(f"/dev/shm/test-{uuid.uuid4().hex}")
    yield path
    path.unlink(missing_ok=True)


def test_threads_descriptors_and_anonymous_segments_are_counted():
    monitor, stop = ResourceMonitor(), threading.Event()
    before = snapshot(monitor)
    thread = threading.Thread(target=stop.wait)
    thread.start()
    with open(os.memfd_create("block"), "r+b", buffering=0) as block, mmap.mmap(-1, 4096):
        block.write(bytes(2**20))
        after = snapshot(monitor)
    stop.set()
    thread.join()
    rise = {noun: value - holdings(before)[noun] for noun, value in holdings(after).items()}
    assert rise == {"thread": 1, "descriptor": 1, "shared memory segment": 2}
    assert after.unmapped - before.unmapped == 2**20


def test_a_named_segment_stays_the_runs_after_it_is_closed(segment):
    monitor = ResourceMonitor()
    with segment.open("wb"):
        snapshot(monitor)
    assert snapshot(monitor).named == [str(segment)]


def test_another_jobs_segment_is_not_the_runs(segment):
    monitor = ResourceMonitor()
    segment.write_bytes(b"made meanwhile, and never open in the run")
    assert snapshot(monitor).named == []


def test_a_segment_that_is_older_than_the_run_is_not_the_runs(segment):
    segment.write_bytes(b"a data set")
    monitor = ResourceMonitor()
    with segment.open("rb"):
        assert snapshot(monitor).named == []


@pytest.mark.parametrize(
    ("word", "own_child", "expected"),
    [
        ("multiprocessing.resource_tracker", True, "helper"),
        ("multiprocessing.forkserver", True, "helper"),
        ("multiprocessing.forkserver", False, "worker"),
        ("multiprocessing.spawn", True, "worker"),
    ],
)
def test_the_helpers_of_multiprocessing_are_no_workers(word, own_child, expected):
    command = [sys.executable, "-S", "-c", "print(flush=True); input()", word]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        found = role(psutil.Process(child.pid), [os.getpid()] if own_child else [])
        child.kill()
    assert found == expected
