"""One rank's part in one run of an audit, as the judging process orders it."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from loaderproof._audit.options import Options
from loaderproof._scenarios.base import Scenario

if TYPE_CHECKING:
    from loaderproof._harness.remote.rank import Rank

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


@dataclass(frozen=True, kw_only=True)
class Playing(Scenario):
    """To the runner each rank is a job of its own, so that ranks can come from different servers."""

    def play(self, rank: "Rank") -> None:
        from loaderproof._audit.inside.player import Player

        Player(rank, rank.run_spec.inputs).play()

    def finish(self, rank: "Rank") -> None:
        rank.record("done")
        while True:  # the other ranks' loaders may still need this end of the process group
            time.sleep(3600)
