"""The machine that a run was made on. Times are compared only within one machine id."""

import hashlib
import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from pydantic import BaseModel

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class Machine(BaseModel, frozen=True):
    id: str
    cpu: str = ""
    cores: int = 0
    """Those that the run could use, which may be fewer than the host has."""
    memory_gb: int = 0
    platform: str = ""
    python: str = ""


def describe_machine() -> Machine:
    """This machine. `LOADERPROOF_MACHINE` names it; otherwise its id follows from its hardware.

    The host name is left out, since containers and CI runners get a new one for every run.
    """
    cpu, cores, memory_gb = _cpu_model(), usable_cores(), round(psutil.virtual_memory().total / 2**30)
    hardware = f"{platform.system()}|{platform.machine()}|{cpu}|{cores}|{memory_gb}"
    derived = f"{platform.machine()}-{cores}c-{hashlib.sha256(hardware.encode()).hexdigest()[:6]}"
    return Machine(
        id=os.environ.get("LOADERPROOF_MACHINE") or derived,
        cpu=cpu,
        cores=cores,
        memory_gb=memory_gb,
        platform=platform.platform(),
        python=platform.python_version(),
    )


def usable_cores() -> int:
    """The cores that this process may use, by its affinity and by the quotas of its cgroups."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = cgroup_quotas(_CGROUPS, _MEMBERSHIP)
    return min([cores, *(math.ceil(quota) for quota in quotas)])


def cgroup_quotas(root: Path, membership: Path) -> Iterator[float]:
    """The CPU quota, in cores, of each cgroup (v1 or v2) that holds this process."""
    for folder, version in cgroup_folders("cpu", root, membership):
        files = ("cpu.max",) if version == 2 else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        with suppress(OSError, ValueError):  # No such file, or "max": no quota at this level.
            quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
            if quota > 0:
                yield quota / period


def cgroup_folders(
    controller: str, root: Path = _CGROUPS, membership: Path = _MEMBERSHIP
) -> Iterator[tuple[Path, int]]:
    """Each cgroup that may limit this process through `controller`, with its version."""
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            base, version = (root / controller, 1) if controllers else (root, 2)
            group = Path(name.lstrip("/"))
            yield from ((base / folder, version) for folder in (group, *group.parents))


def _cpu_model() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
