"""Scenarios that show who works, how far ahead, and when a finished item is handed over."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import ClassVar

from loaderproof._history.events import Event
from loaderproof._probes.batches import rows
from loaderproof._probes.pacing import Gate, Rendezvous
from loaderproof._probes.samples import Stamp
from loaderproof._probes.touches import settled_touches
from loaderproof._remote.rank import Rank
from loaderproof._scenarios.base import Scenario


@dataclass(frozen=True, kw_only=True)
class Meeting(Scenario):
    size: int = 200
    epochs: int = 1

    patience: ClassVar[float] = 30.0

    def transform(self, folder: Path) -> Stamp:
        # Spawned workers may each import torch first, on a crowded host.
        seconds = 8.0 if self.start_method == "fork" else 25.0
        return Rendezvous(touches=folder / "touches", workers=self.ranks * self.workers, seconds=seconds)


class Stalled(Event):
    delivered: int
    transformed: int


@dataclass(frozen=True, kw_only=True)
class StalledConsumer(Scenario):
    """Stalls twice, since a bound may hold at first and then wear away."""

    size: int = 20_000
    epochs: int = 1

    def transform(self, folder: Path) -> Stamp:
        return Stamp(touches=folder / "touches")

    def play(self, rank: Rank) -> None:
        steps, delivered = rank.steps(rank.open(), 0), 0
        for stretch in (3, 200):
            delivered += sum(len(rows(batch)) for batch in islice(steps, stretch))
            rank.record(Stalled(delivered, settled_touches(rank.folder / "touches")))


class HeldBack(Event):
    ids: list[int]
    never_came: list[int]


@dataclass(frozen=True, kw_only=True)
class SlowLaterItem(Scenario):
    """One sample's transform lasts until the consumer has every sample before it."""

    size: int = 200
    epochs: int = 1
    held: int = 101

    def transform(self, folder: Path) -> Stamp:
        return Gate(held=self.held, opened=folder / "opened", gave_up=folder / "gave-up", seconds=6.0)

    def play(self, rank: Rank) -> None:
        awaited, held_back = set(range(self.held)), None
        for batch in rank.steps(rank.open(), 0):
            if held_back is None and (rank.folder / "gave-up").exists():
                held_back = sorted(awaited)
            awaited -= {int(row["id"]) for row in rows(batch)}
            if not awaited:
                (rank.folder / "opened").touch()
        rank.record(HeldBack(held_back or [], sorted(awaited)))
