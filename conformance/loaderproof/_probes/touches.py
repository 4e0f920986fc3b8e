"""A log of transform calls that any process or thread can append to."""

import os
import struct
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_RECORD = struct.Struct("qqq")


class Touch(NamedTuple):
    id: int
    pid: int
    thread: int


def touch(path: Path, sample_id: int) -> None:
    # Opened for each call: a descriptor kept open would look like the loader's leak.
    with path.open("ab", buffering=0) as log:
        log.write(_RECORD.pack(sample_id, os.getpid(), threading.get_native_id()))


def count_touches(path: Path) -> int:
    return path.stat().st_size // _RECORD.size if path.exists() else 0


def read_touches(path: Path) -> list[Touch]:
    whole = count_touches(path) * _RECORD.size
    return [Touch(*record) for record in _RECORD.iter_unpack(path.read_bytes()[:whole])] if whole else []


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    """Whether `condition`, which another process brings about, came true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def settled_touches(path: Path, quiet_seconds: float = 0.4) -> int:
    """The number of calls once none has come for a while."""
    while True:
        count = count_touches(path)
        time.sleep(quiet_seconds)
        if count_touches(path) == count:
            return count
