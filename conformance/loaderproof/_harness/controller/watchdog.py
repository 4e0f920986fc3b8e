"""Tell a hang from a slow machine."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from loaderproof._harness.controller.tree import any_runnable, processor_seconds
from loaderproof._probes.touches import wait_until
from loaderproof._remote.stacks import DUMP_SIGNAL

_LOOK_EVERY = 0.5
# A process that is at work may be importing torch on a crowded host, or spinning. It gets this many
# times the patience, counted in the processor time that the run really had.
_BUSY_FACTOR = 6
# And this many times by the clock, whatever the run had.
_CLOCK_FACTOR = 30


class Watchdog:
    """Silence counts towards a hang only while none of the run's processes is at work."""

    def __init__(
        self, patience: float, processes: Callable[[], list[psutil.Process]], idle_seconds: float = 0.0
    ) -> None:
        self._patience, self._processes, self._allowance = patience, processes, idle_seconds
        self.progress()

    def progress(self) -> None:
        self._since = self._looked = time.monotonic()
        self._idle = self._worked = self._watched = 0.0
        self._cpu: float | None = None

    @property
    def silence(self) -> float:
        return time.monotonic() - self._since

    def expired(self) -> bool:
        if (elapsed := time.monotonic() - self._looked) < _LOOK_EVERY:
            return False
        self._looked += elapsed
        processes = self._processes()
        runnable, cpu = any_runnable(processes), sum(processor_seconds(processes).values())
        worked = 0.0 if self._cpu is None else min(max(cpu - self._cpu, 0.0), elapsed)
        self._cpu = cpu
        self._worked += worked
        self._watched += (watched := min(elapsed, 4 * _LOOK_EVERY))  # a suspended host is no hang
        if not runnable and worked < elapsed / 2:
            self._idle += watched
        return (
            self._idle > self._patience + self._allowance
            or self._worked > self._patience * _BUSY_FACTOR
            or self._watched > self._patience * _CLOCK_FACTOR + self._allowance
        )


def dump_stacks(processes: list[psutil.Process], path: Path, names: dict[int, str]) -> str:
    """The stacks of each process's threads. They are asked in turn, since they share the file."""
    dumps = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            name = names.get(process.pid) or f"child of {names.get(process.ppid(), process.ppid())}"
            path.write_bytes(b"")
            process.send_signal(DUMP_SIGNAL)
            if wait_until(lambda: path.stat().st_size > 0, 1.0):
                time.sleep(0.05)
            stack = (
                path.read_text(errors="replace") or f"no answer from {' '.join(process.cmdline())[:200]}\n"
            )
            dumps.append(f"Process {process.pid}, {name}:\n{stack}")
    return "\n".join(dumps)
