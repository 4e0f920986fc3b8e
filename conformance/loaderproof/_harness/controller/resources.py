"""The leak scan: what each process of a run holds.

Other jobs share the host, so shared memory counts only if one of the run's own processes had it.
"""

import contextlib
import os
import re
from collections.abc import Collection
from pathlib import Path

import psutil

from loaderproof._history.resources import Role, Snapshot, Usage
from loaderproof._scenarios.moments import SHARED_MEMORY

# multiprocessing and torch start these once, and they live as long as the interpreter does.
# A Ray cluster keeps idle processes for its next tasks.
_HELPERS = ("multiprocessing.resource_tracker", "torch_shm_manager", "ray::IDLE")
_FORK_SERVER = "multiprocessing.forkserver"
_SHARED_PREFIXES = (f"{SHARED_MEMORY}/", "/memfd:", "/SYSV", "/dev/zero")
# Pages of files are left out: their share changes whenever another job maps the same library.
_PSS = re.compile(r"^(?:Pss_Anon|Pss_Shmem|SwapPss): +(\d+) kB", re.MULTILINE)


def role(process: psutil.Process, ranks: Collection[int]) -> Role:
    if process.pid in ranks:
        return "rank"
    command = " ".join(process.cmdline())
    # The workers of a fork server have its command line.
    serves = _FORK_SERVER in command and process.ppid() in ranks
    return "helper" if serves or any(name in command for name in _HELPERS) else "worker"


class ResourceMonitor:
    """Make one before the run starts."""

    def __init__(self) -> None:
        self._older = {status.st_ino for status in _named_segments().values()}
        self._inodes: set[int] = set()

    def claim(self, inodes: Collection[int]) -> None:
        self._inodes |= set(inodes) - self._older

    def segments(self) -> dict[str, os.stat_result]:
        """The run's shared memory that has a name, and so outlives its processes."""
        return {path: status for path, status in _named_segments().items() if status.st_ino in self._inodes}

    def snapshot(self, processes: list[psutil.Process], ranks: Collection[int]) -> Snapshot:
        rows: list[Usage] = []
        mapped: set[tuple[str, int]] = set()
        opened: dict[tuple[str, int], int] = {}
        for process in processes:
            with contextlib.suppress(psutil.Error, OSError):
                rows.append(
                    {
                        "role": role(process, ranks),
                        "threads": process.num_threads(),
                        "descriptors": process.num_fds(),
                        "memory": _memory(process),
                    }
                )
                mapped |= _mapped(process.pid)
                opened |= _opened(process.pid)
        self.claim([inode for kind, inode in {*mapped, *opened} if kind == _SHARED_PREFIXES[0]])
        named = self.segments()
        opened |= {(_SHARED_PREFIXES[0], each.st_ino): each.st_blocks * 512 for each in named.values()}
        unmapped = sum(size for segment, size in opened.items() if segment not in mapped)
        return Snapshot(rows, len({*mapped, *opened}), unmapped, sorted(named))


def _named_segments() -> dict[str, os.stat_result]:
    found = {}
    for path in SHARED_MEMORY.glob("*"):
        with contextlib.suppress(OSError):
            found[str(path)] = path.lstat()
    return found


def _memory(process: psutil.Process) -> int:
    with contextlib.suppress(FileNotFoundError):
        if sizes := _PSS.findall(Path(f"/proc/{process.pid}/smaps_rollup").read_text()):
            return sum(map(int, sizes)) * 1024
    return int(process.memory_info().rss)


def _kind(path: str) -> str | None:
    """Inodes are unique within one kind of shared memory."""
    kind = next((prefix for prefix in _SHARED_PREFIXES if path.startswith(prefix)), None)
    # A folder there holds ordinary files, such as the run's own when TMPDIR points to it.
    return None if kind == _SHARED_PREFIXES[0] and "/" in path.removeprefix(kind) else kind


def _mapped(pid: int) -> set[tuple[str, int]]:
    maps = Path(f"/proc/{pid}/maps")
    lines = maps.read_text(errors="replace").splitlines() if maps.exists() else []
    rows = (line.split(maxsplit=5) for line in lines)
    return {(kind, int(row[4])) for row in rows if row[1].endswith("s") and (kind := _kind(row[-1]))}


def _opened(pid: int) -> dict[tuple[str, int], int]:
    found = {}
    for link in Path(f"/proc/{pid}/fd").glob("*"):
        with contextlib.suppress(OSError):
            if kind := _kind(os.readlink(link)):
                status = link.stat()
                found[kind, status.st_ino] = status.st_blocks * 512
    return found
