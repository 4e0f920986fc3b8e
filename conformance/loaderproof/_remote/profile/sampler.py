"""Sample the stacks of every thread of a rank and of its workers, with pyinstrument's sampler.

It runs inside each process, so it needs no right to trace another. And it is called on the sampled thread,
whose own clocks tell computing from waiting.
"""

import json
import os
import site
import sys
import sysconfig
import threading
import time
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

VARIABLE = "LOADERPROOF_SAMPLES"
"""Names the file of samples, and after a line break the package of the user's factory."""
SAMPLES = "samples.jsonl"
# Shorter work is counted with what follows it. A sample costs about a tenth of this, which is left out.
INTERVAL = 0.0005
BUILT_IN = "<built-in>"


class Frame(NamedTuple):
    module: str
    function: str
    file: str = ""
    line: int = 0
    own: bool = False
    """It is the user's code, and no library's."""


def start_sampling(folder: Path, package: str) -> None:
    """Here, and in every thread and worker that starts from now on. Raises ImportError."""
    import pyinstrument.low_level.stat_profile  # noqa: F401

    os.environ[VARIABLE] = f"{folder / SAMPLES}\n{package}"
    threading.setprofile(_sample_this_thread)
    _sample_this_thread()


def sample_spawned_worker() -> None:
    """Its first sample stands for all of its start, since torch is slow to import under the sampler."""
    import torch  # noqa: F401

    threading.setprofile(_sample_this_thread)
    _sample_this_thread().start_with_the_thread()


def _sample_this_thread(*_: object) -> "_ThreadSampler":
    from pyinstrument.low_level.stat_profile import setstatprofile

    sampler = _ThreadSampler()
    setstatprofile(sampler.take, INTERVAL)
    return sampler


class _ThreadSampler:
    """Appends `[pid, thread, stack, start, end, computing, queued]`. A stack is a number once it is known."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._who = os.getpid(), threading.get_native_id()
        self._start = self._cpu = self._queued = 0.0
        self._stacks: dict[tuple[Any, ...], int] = {}
        self._restart_clocks()

    def start_with_the_thread(self) -> None:
        self._start -= self._cpu + self._queued
        self._cpu = self._queued = 0.0

    def _restart_clocks(self) -> None:
        self._queued, self._cpu, self._start = _queued_seconds(), time.thread_time(), time.monotonic()

    def take(self, innermost: FrameType, event: str, called: Any) -> None:
        if os.getpid() != self._who[0]:  # a fork, which this may see before any handler of forks has run
            self._reset()
            return
        end, cpu, queued = time.monotonic(), time.thread_time(), _queued_seconds()
        frame = innermost.f_back if event == "call" else innermost  # the time so far was the caller's
        places: list[tuple[Any, ...]] = []
        while frame is not None:
            places.append((frame.f_globals.get("__name__"), frame.f_code, frame.f_lineno))
            frame = frame.f_back
        in_c = getattr(called, "__name__", "") if event in ("c_return", "c_exception") else ""
        stack: Any = self._stacks.get(key := (in_c, *((id(code), line) for _, code, line in places)))
        if stack is None:
            self._stacks[key] = len(self._stacks)
            stack = [_frame(*place) for place in reversed(places)] + [Frame(BUILT_IN, in_c)] * bool(in_c)
        row = [*self._who, stack, self._start, end, cpu - self._cpu, queued - self._queued]
        # One write for each sample, since workers end without warning.
        os.write(_log(self._who[0]), f"{json.dumps(row)}\n".encode())
        self._restart_clocks()


@cache
def _log(pid: int) -> int:
    return os.open(os.environ[VARIABLE].rpartition("\n")[0], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def _queued_seconds() -> float:
    """How long this thread has waited for a core. Only Linux tells."""
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            return int(file.read(100).split()[1]) / 1e9
    except (OSError, IndexError, ValueError):
        return 0.0


def _frame(module: object, code: CodeType, line: int | None) -> Frame:
    return Frame(
        str(module), code.co_qualname, code.co_filename, line or 0, _own(str(module), code.co_filename)
    )


@cache
def _own(module: str, file: str) -> bool:
    package = module.partition(".")[0]
    if package == os.environ[VARIABLE].rpartition("\n")[2]:
        return True
    libraries = (sysconfig.get_path("stdlib"), *site.getsitepackages(), sys.base_prefix + "/lib/", "<")
    installed = file.startswith(libraries) or "/site-packages/" in file or "/dist-packages/" in file
    return not installed and package not in ("dataloader2", "loaderproof", "__main__", "__mp_main__")
