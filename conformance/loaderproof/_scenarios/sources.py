"""Loaders over a stream, a cache, a dataset that knows the epoch, and a transform with its own generator."""

from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from loaderproof._contract import Setup
from loaderproof._history.events import Event
from loaderproof._probes.samples import Stamp
from loaderproof._probes.sources import EpochSamples, Stream
from loaderproof._probes.touches import count_touches
from loaderproof._probes.transforms import OwnGenerator, SlowUntil
from loaderproof._remote.rank import Rank
from loaderproof._scenarios.base import Scenario


@dataclass(frozen=True, kw_only=True)
class Streaming(Scenario):
    size: int = 48
    epochs: int = 2
    feature: str | None = "stream"
    stream: str = ""
    """A key of `STREAMS`."""

    def setup(self, rank: int, folder: Path, workdir: Path) -> Setup:
        source: Any = Stream(size=self.size, kind=self.stream, rank=rank, world_size=self.ranks)
        return replace(super().setup(rank, folder, workdir), source=source)


class Transformed(Event):
    calls: int  # of the transform, during one epoch


@dataclass(frozen=True, kw_only=True)
class Caching(Scenario):
    """Leaves the first epoch after `abandon` steps, and reads the others whole."""

    size: int = 240

    def transform(self, folder: Path) -> Stamp:
        return SlowUntil(released=folder / "released", touches=folder / "touches")

    def play(self, rank: Rank) -> None:
        reader = rank.open()
        self.consume(rank, islice(rank.steps(reader, 0), self.abandon))
        for number in range(1, self.epochs):
            before = count_touches(rank.folder / "touches")
            for _ in rank.steps(reader, number):
                (rank.folder / "released").touch()
            rank.record(Transformed(count_touches(rank.folder / "touches") - before))


@dataclass(frozen=True, kw_only=True)
class EpochAware(Scenario):
    size: int = 24
    feature: str | None = "source_epoch"

    prefers_processes: ClassVar[bool] = True

    def setup(self, rank: int, folder: Path, workdir: Path) -> Setup:
        return replace(super().setup(rank, folder, workdir), source=EpochSamples(self.size))


@dataclass(frozen=True, kw_only=True)
class OwningGenerator(Scenario):
    epochs: int = 2
    generator: str | None = None
    """A key of `OWN_GENERATORS`. None: the transform owns none."""

    def transform(self, folder: Path) -> Any:
        return Stamp() if self.generator is None else OwnGenerator(self.generator)
