"""What the host has to spare, so that no loader is accused of a shortage."""

import math
import re
import resource
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from loaderproof._harness.errors import HostShort
from loaderproof_reports._formats.machine import cgroup_folders

_MIB, _GIB = 2**20, 2**30
_SAMPLE_SECONDS = 0.25
_OOM_KILL = "the kernel killed a process for lack of memory"


@dataclass(frozen=True)
class Resource:
    name: str
    spare: Callable[[], float]
    enough: int
    """With this much to spare all through a run, running out is the loader's doing."""
    least: int
    """With less, not even the harness can work."""
    symptoms: str
    """A pattern for what a process says when it runs out."""
    remedy: str
    unit: int = _MIB

    def shortage(self, spare: float) -> str:
        amount = f"{max(spare, 0) / self.unit:,.0f}{' MiB' if self.unit == _MIB else ''}"
        return f"the host has too little {self.name} ({amount}); {self.remedy}"


def _free(folder: str) -> float:
    with suppress(OSError):  # macOS has no /dev/shm
        return shutil.disk_usage(folder).free
    return math.inf


def _memory() -> float:
    spare = [psutil.virtual_memory().available]
    for folder, version in cgroup_folders("memory"):
        limit, used = ("max", "current") if version == 2 else ("limit_in_bytes", "usage_in_bytes")
        with suppress(OSError, ValueError):  # No such file, or "max": no limit at this level.
            room = int((folder / f"memory.{limit}").read_text()) - int(
                (folder / f"memory.{used}").read_text()
            )
            # The page cache counts as used, but gives way.
            cached = r"^(?:in)?active_file (\d+)" if version == 2 else r"^total_(?:in)?active_file (\d+)"
            spare.append(room + sum(map(int, re.findall(cached, (folder / "memory.stat").read_text(), re.M))))
    return min(spare)


def _descriptors() -> float:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit


def _oom_kills() -> int:
    with suppress(OSError):
        return sum(map(int, re.findall(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.M)))
    return 0


RESOURCES = (
    Resource(
        "free shared memory in /dev/shm",
        lambda: _free("/dev/shm"),
        _GIB,
        _MIB,
        "No space left on device|[Bb]us error|SIGBUS|allocate shared memory|write to file </torch_",
        "enlarge it, as with `docker run --shm-size=2g`",
    ),
    Resource(
        "free disk space for temporary files",
        lambda: _free(tempfile.gettempdir()),
        _GIB,
        32 * _MIB,
        "No space left on device|Disk quota exceeded|disk is full",
        "free some, or point TMPDIR at a larger disk",
    ),
    Resource(
        "available memory",
        _memory,
        4 * _GIB,
        256 * _MIB,
        f"Cannot allocate memory|can't allocate memory|MemoryError|{_OOM_KILL}",
        "free some, or raise the container's limit",
    ),
    Resource(
        "room for file descriptors",
        _descriptors,
        1024,
        128,
        "Too many open files|received 0 items of ancdata",
        "raise the limit, as with `ulimit -n 4096`",
        unit=1,
    ),
)


def host_warnings() -> list[str]:
    spare = {each: each.spare() for each in RESOURCES}
    short = (each.shortage(amount) for each, amount in spare.items() if amount < each.enough)
    return [f"{text[0].upper()}{text[1:]}. Whatever runs out of it gets no verdict." for text in short]


class HostWatch:
    """The least that the host had to spare during one run. Raises HostShort if no run can start."""

    def __init__(self) -> None:
        self._before = {each: each.spare() for each in RESOURCES}
        self._lowest, self._sampled, self._kills = dict(self._before), time.monotonic(), _oom_kills()
        self._refuse_below_the_least()

    def sample(self) -> None:
        if time.monotonic() - self._sampled >= _SAMPLE_SECONDS:
            self._measure()

    def check(self, said: Callable[[], str]) -> None:
        """Raises HostShort if a resource was scarce, and what the run `said` shows that it ran out."""
        self._measure()
        if scarce := [each for each in RESOURCES if self._lowest[each] < each.enough]:
            text = said() + (_OOM_KILL if _oom_kills() > self._kills else "")
            for each in sorted(scarce, key=lambda each: self._lowest[each] / each.enough):
                # A full disk has no room for the message that it is full.
                if re.search(each.symptoms, text) or self._lowest[each] < min(each.least, _MIB):
                    raise HostShort(each.shortage(self._before[each]))

    def _refuse_below_the_least(self) -> None:
        for each, spare in self._before.items():
            if spare < each.least:
                raise HostShort(each.shortage(spare))

    def _measure(self) -> None:
        self._lowest = {each: min(lowest, each.spare()) for each, lowest in self._lowest.items()}
        self._sampled = time.monotonic()
