"""Scenarios in which something breaks while the consumer reads."""

import itertools
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from loaderproof._contract import Setup
from loaderproof._history import events
from loaderproof._probes.faults import Fault, Laden, Sabotage, SabotagedSamples, Unimportable
from loaderproof._probes.samples import Stamp
from loaderproof._probes.touches import count_touches, touch
from loaderproof._remote.program import LoaderRaised
from loaderproof._remote.rank import Rank
from loaderproof._scenarios.base import Scenario


@contextmanager
def catching(rank: Rank) -> Iterator[None]:
    """Record what the loader raises as `Caught`, and go on."""
    try:
        # A loader may raise from a signal handler, and so anywhere in the consumer's code.
        with rank.calling("the consumer's code"):
            try:
                yield
            except Exception:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # or it may report the same death again
                raise
    except LoaderRaised as outer:
        raised = outer.__cause__ if isinstance(outer.__cause__, LoaderRaised) else outer
        rank.record(events.Caught(**raised.fields()))
        del raised


@dataclass(frozen=True, kw_only=True)
class Troubled(Scenario):
    """The consumer catches what the loader raises. The size divides, so that no sample is in a remainder."""

    size: int = 24
    workers: int = 2
    epochs: int = 1

    prefers_processes: ClassVar[bool] = True
    survives_trouble: ClassVar[bool] = True

    def play(self, rank: Rank) -> None:
        if self.needs_group:
            rank.join_group()
        with catching(rank):
            reader = rank.open()
            for number in range(self.epochs):
                self.consume(rank, rank.steps(reader, number))

    def finish(self, rank: Rank) -> None:
        rank.record(events.Done())
        rank.close_all()


@dataclass(frozen=True, kw_only=True)
class Faulty(Troubled):
    """One sample fails in the last epoch."""

    fault: str = "error"
    """A key of a table in `probes.faults`."""
    at: int = 11
    lingers: bool = False
    """After an error a rank waits for the others, as one does that means to save a checkpoint."""

    def setup(self, rank: int, folder: Path, workdir: Path) -> Setup:
        setup = super().setup(rank, folder, workdir)
        fault = Fault(kind=self.fault, at=self.at, spared=self.epochs - 1, folder=folder, rank=rank)
        if setup.dispatch:
            return replace(setup, source=SabotagedSamples(self.size, fault=fault))
        return replace(setup, transform=Sabotage(fault=fault))

    def finish(self, rank: Rank) -> None:
        rank.record(events.Done())
        touch(done := rank.folder / "done", rank.index)
        while self.lingers and count_touches(done) < self.ranks:
            time.sleep(0.05)
        rank.close_all()


@dataclass(frozen=True, kw_only=True)
class RankDeath(Troubled):
    """One rank is killed after its third step. The others may have read that epoch by then, not the next."""

    epochs: int = 2
    dies: int | None = None

    def consume(self, rank: Rank, steps: Iterator[object]) -> None:
        for step, _ in enumerate(steps):
            if rank.index == self.dies and step == 2:
                rank.record(events.Fired())
                os.kill(os.getpid(), signal.SIGKILL)


@dataclass(frozen=True, kw_only=True)
class FalseStart(Troubled):
    """A worker ends before it has run any of the loader's code."""

    victim: int = 0
    """Under fork, which child exits. Otherwise no worker can load the transform."""
    kilobytes: int = 0
    """What is still unread when loading fails. More than a pipe holds can block the sender."""

    def setup(self, rank: int, folder: Path, workdir: Path) -> Setup:
        setup = super().setup(rank, folder, workdir)
        if self.start_method == "fork":
            return setup
        cargo = Unimportable(self._fault(folder)), bytes(self.kilobytes * 1024)
        return replace(setup, transform=Laden(cargo=cargo))

    def play(self, rank: Rank) -> None:
        fault, forks = self._fault(rank.folder), itertools.count()

        def exit_if_victim() -> None:
            if os.getppid() == fault.consumer and next(forks) == self.victim:
                fault.announce()
                os._exit(1)

        if self.start_method == "fork":
            os.register_at_fork(after_in_parent=forks.__next__, after_in_child=exit_if_victim)
        super().play(rank)

    def _fault(self, folder: Path) -> Fault:
        return Fault(kind="start", at=0, spared=0, folder=folder, rank=0)


@dataclass(frozen=True, kw_only=True)
class Anonymous(Troubled):
    """The transform is a lambda."""

    transform_kind: str | None = None

    def transform(self, folder: Path) -> object:
        stamp = Stamp()
        return lambda sample: stamp(sample)
