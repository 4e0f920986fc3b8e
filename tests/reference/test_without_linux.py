"""The loader with the calls that only Linux has taken away, as on macOS."""

import fcntl
import mmap
import os
import select
import signal
import sys

import numpy as np
import pytest

from tests.reference.helpers import DEADLINE, epoch_of, loader_of, numbers, on_ranks

LINUX_ONLY = [(os, "memfd_create"), (os, "posix_fallocate"), (mmap, "MADV_REMOVE"), (fcntl, "F_SETSIG")]


@pytest.fixture(autouse=True)
def _as_on_macos(monkeypatch):
    for module, name in LINUX_ONLY:
        monkeypatch.delattr(module, name, raising=False)
    monkeypatch.setattr(sys, "platform", "darwin")


def test_arrays_cross_through_a_temporary_file_and_outlive_the_loader():
    batches = epoch_of(numbers(8).sharding_filter().map(lambda n: np.full(9000, n)).batch(2).collate(), 2)
    assert [batch[:, -1].tolist() for batch in batches] == [[0, 2], [1, 3], [4, 6], [5, 7]]


def test_a_busy_worker_leaves_when_its_owner_is_killed():
    watch, held = os.pipe()

    def kill_the_owner_and_wait(item):
        os.kill(os.getppid(), signal.SIGKILL)
        signal.pause()

    assert on_ranks(1, lambda _: list(loader_of(numbers(1).map(kill_the_owner_and_wait), 1))) == [None]
    os.close(held)
    assert select.select([watch], [], [], DEADLINE)[0], "the worker still holds the pipe"
    os.close(watch)
