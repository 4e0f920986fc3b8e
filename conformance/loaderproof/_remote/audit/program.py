"""One run of an audit as the checking process asks for it, and the events with which its ranks answer."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from loaderproof._history.events import Event
from loaderproof._remote.program import Process, Program

SEED = 7
Marks = Mapping[str, Sequence[Sequence[int]]]
"""For each field of a batch, the size and the digest of each sample's value."""


class Typed(str):
    """A value of `--arg`, which the factory's signature may turn into a number or the like."""


@dataclass(frozen=True)
class Save:
    """When the ranks take their loader's state, and where they put it."""

    epoch: int
    step: int | None
    """After so many steps of that iteration. None is after its end."""
    folder: Path

    def file(self, rank: int) -> Path:
        return self.folder / f"state{rank}.pickle"


@dataclass(frozen=True, kw_only=True)
class Run:
    title: str
    """As in "run 1 of 2", for progress and findings."""
    kind: Literal["epochs", "baseline", "rng"] = "epochs"
    world_size: int
    workers: int
    nodes: int = 1
    epochs: int = 2
    """The loop ends before this epoch."""
    first_epoch: int = 0
    max_batches: int | None = None
    seed_offsets: tuple[int, ...] = (0,)
    """The loader is built and read once for each, with that much added to its seed."""
    fields: bool = False
    """Also record the content of the first samples, field by field."""
    saves: tuple[Save, ...] = ()
    load: tuple[Path, ...] = ()
    """The files of a saved state, one for each rank that saved it."""
    sets_loaded_epoch: bool = True
    """Call `set_epoch` between `load_state_dict` and the first iteration, as the usual loop does."""
    unset_epoch: bool = False
    """Afterwards, begin one more epoch without calling `set_epoch`."""
    hash_alike: bool = False
    """All ranks hash strings alike, as with one PYTHONHASHSEED."""


@dataclass(frozen=True, kw_only=True)
class AuditProgram(Program):
    factory: str
    args: Mapping[str, Any]
    id: str | None
    id_is_function: bool
    tokens: str | None
    via: str | None
    plan: Run
    folder: Path
    """For the ranks' records."""
    lenient: bool = False
    """Leave out those `args` that the factory does not take, since they are meant for another."""

    # Real data may lie on a slow disk or across a network.
    patience: ClassVar[float] = 30.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "ranks", self.plan.world_size)

    def run(self, process: Process) -> None:
        # By name, since the checking process must not import torch.
        importlib.import_module("loaderproof._remote.audit.rank").AuditRank(process, self).run()
        process.stay()


class Built(Event):
    seeded: bool  # the factory takes a seed
    takes_workers: bool
    resumable: bool  # the loader has `state_dict` and `load_state_dict`


class Progress(Event):
    epoch: int
    steps: int
    samples: int
    total: int | None


class IndicesCounted(Event):
    repeats: int


class Traced(Event):
    """One batch of a run that looks for random numbers."""

    epoch: int
    worker: int
    states: Mapping[str, int]  # a digest of each generator
    fields: Marks
