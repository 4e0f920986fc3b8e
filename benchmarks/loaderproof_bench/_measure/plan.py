"""What a run is to measure, and the configurations that follow from it."""

import itertools
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from loaderproof.bench_api import Target, UsageError
from loaderproof_bench._remote.consumer import content_of, sample_bytes
from loaderproof_bench._workloads.base import Workload
from loaderproof_bench._workloads.files import FileWorkload
from loaderproof_bench._workloads.lookup import BUILT_IN, find_workload
from loaderproof_bench._workloads.synthetic import QUICK
from loaderproof_reports._text import one_line


class Plan(BaseModel):
    """The command line, as `loaderproof bench` hands it over. An empty list means the default."""

    targets: list[Target]
    missing: dict[str, str] = {}
    """Implementations that could not be installed, with the reason."""
    out: Path
    workloads: list[str] = []
    world_sizes: list[int] = []
    workers: list[int] = []
    batch_sizes: list[int] = []
    rounds: int
    round_seconds: float
    step_ms: float = 10.0
    device: str = "cpu"
    data_dir: Path | None = None
    max_minutes: float | None = None
    against: list[Path] = []
    threshold: float = 1.2
    extra_minutes: float = 0.0
    timeout_scale: float = 1.0
    quick: bool = False
    resume: bool = False


@dataclass(frozen=True)
class Configuration:
    """A workload, world size, worker count and batch size. Rows are compared within one."""

    spec: str
    workload: type[Workload]
    world_size: int
    workers: int
    batch_size: int | None

    @property
    def name(self) -> str:
        # Not an inherited name, which would pass a user's subclass off as the built-in workload.
        return str(vars(self.workload).get("name") or self.workload.__name__)

    def __str__(self) -> str:
        batches = f"batches of {self.batch_size}" if self.batch_size else "unbatched"
        return f"{self.name}, world size {self.world_size}, workers {self.workers}, {batches}"


def worker_sweep(cores: int, world_size: int) -> list[int]:
    """Powers of two from 2, up to and including the cores that each rank has."""
    most = max(cores // world_size, 2)
    return sorted({most, *(2**power for power in range(1, most.bit_length()))})


def configs_of(plan: Plan, cores: int) -> list[Configuration]:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # for `module:Name`
    configs = []
    usual = [workload.name for workload in QUICK] if plan.quick else list(BUILT_IN)
    for spec in ["tokens"] if plan.resume else plan.workloads or usual:
        workload = find_workload(spec)
        _check_attributes(spec, workload)
        batch_sizes = plan.batch_sizes or [workload.batch_size or 0]
        for asked, batch in itertools.product(plan.world_sizes or [1], batch_sizes):
            ranks = max(asked, workload.world_size)
            counts = plan.workers or ([2] if plan.quick or plan.resume else worker_sweep(cores, ranks))
            configs += [Configuration(spec, workload, ranks, workers, batch or None) for workers in counts]
    specs: dict[str, str] = {name: name for name in BUILT_IN}
    for config in configs:
        if specs.setdefault(config.name, config.spec) != config.spec:
            raise UsageError(f"The name {config.name!r} is taken; give {config.spec} another `name`.")
    return list(dict.fromkeys(configs))


def _check_attributes(spec: str, workload: type[Workload]) -> None:
    for name in ("batch_size", "world_size", "period", "threads"):
        value = getattr(workload, name)
        if not (type(value) is int and value > 0) and (value is not None or name == "world_size"):
            raise UsageError(f"{spec} has {name} = {value!r}, which must be a positive integer.")


def prepare_workload(config: Configuration, data: Path) -> None:
    """Write its files, and try it once: its own faults must not be charged to every loader."""
    trial_id = 3
    try:
        workload = config.workload(data)
        workload.prepare()
        if isinstance(workload, FileWorkload):
            return
        sample = workload.transform({"id": trial_id})
        key = sample.get(workload.key) if isinstance(sample, dict) else None
        first = key.ravel()[0].item() if key is not None and hasattr(key, "ravel") else key
        if type(first) is not int or first != trial_id:
            raise ValueError(f"transform must return a dict whose {workload.key!r} is the sample's id")
        content_of(sample, workload.key)
        sample_bytes(sample)
    except Exception as error:
        raise UsageError(f"The workload {config.spec!r} does not work ({one_line(error)}).") from None
