"""One rank's part in one run of an audit, as the judging process orders it."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from loaderproof._audit.options import Options
from loaderproof._history.events import Event
from loaderproof._remote.program import Process, Program

SEED = 7


@dataclass(frozen=True, kw_only=True)
class Run:
    title: str
    """As in "run 1 of 2", for progress and findings."""
    kind: Literal["epochs", "baseline", "draws"] = "epochs"
    world_size: int
    workers: int
    epochs: int = 2
    max_batches: int | None = None
    reseeded: bool = False
    """With another seed than the other runs."""
    sightings: bool = False
    """Also report the content of the first samples, field by field."""
    unset_epoch: bool = False
    """Afterwards, begin one more epoch without calling `set_epoch`."""


@dataclass(frozen=True, kw_only=True)
class Part:
    factory: str
    options: Options
    run: Run
    rank: int
    folder: Path
    """Shared by the ranks of the run."""
    port: int


@dataclass(frozen=True)
class Parts(Program):
    """The program of one run."""

    parts: Sequence[Part]

    # Real data may lie on a slow disk or across a network.
    patience: ClassVar[float] = 30.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "ranks", len(self.parts))

    def run(self, process: Process) -> None:
        importlib.import_module("loaderproof._audit.inside.player").Player(
            process, self.parts[process.index]
        ).play()
        process.stay()


class Report(Event):
    """What a rank found out beside its record of batches."""

    kind: str
    data: dict[str, Any]
