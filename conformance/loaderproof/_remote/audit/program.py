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


@dataclass(frozen=True, kw_only=True)
class Run:
    title: str
    """As in "run 1 of 2", for progress and findings."""
    kind: Literal["epochs", "baseline", "rng"] = "epochs"
    world_size: int
    workers: int
    epochs: int = 2
    max_batches: int | None = None
    reseeded: bool = False
    """With another seed than the other runs."""
    fields: bool = False
    """Also report the content of the first samples, field by field."""
    unset_epoch: bool = False
    """Afterwards, begin one more epoch without calling `set_epoch`."""


@dataclass(frozen=True, kw_only=True)
class AuditProgram(Program):
    factory: str
    args: Mapping[str, Any]
    id: str | None
    id_is_function: bool
    via: str | None
    plan: Run
    folder: Path
    """For the ranks' records."""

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


class Progress(Event):
    epoch: int
    steps: int
    samples: int
    total: int | None


class FieldsSeen(Event):
    epoch: int
    worker: int
    ids: Sequence[Any]
    fields: Marks


class IndicesCounted(Event):
    repeats: int


class Traced(Event):
    """One batch of a run that looks for random numbers."""

    epoch: int
    worker: int
    states: Mapping[str, int]  # a digest of each generator
    fields: Marks
