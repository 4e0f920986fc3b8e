"""A job under torchrun that is cut short and started again. Each start is one life."""

import os
import signal
import time
from dataclasses import dataclass, replace
from itertools import islice
from math import inf
from typing import ClassVar, NoReturn

from loaderproof._contract import Reader
from loaderproof._history.events import Event
from loaderproof._probes.touches import wait_until
from loaderproof._remote.launchers import INVITATION, VISITOR_PID, VISITOR_VARIABLE
from loaderproof._remote.rank import Rank
from loaderproof._scenarios.resume import Cut, Resume, open_from, save_state

COMMITTED_STEPS = 2
_UNCOMMITTED_STEPS = 2


class LifeBegan(Event):
    """All ranks of one start of the job have met."""


class LifeEnded(Event):
    """The job is about to be cut short."""


@dataclass(frozen=True)
class Life:
    ranks: int
    ends_in: int | None = None
    """The epoch in which it is cut short."""
    saves: bool = False
    """It takes a checkpoint shortly before. A loader with no state lives on instead."""

    @property
    def checkpoint(self) -> Cut | None:
        return Cut(self.ends_in, COMMITTED_STEPS) if self.saves and self.ends_in is not None else None


def life_name(number: int) -> str:
    return f"life {number}"


@dataclass(frozen=True, kw_only=True)
class Restart(Resume):
    """A rank is killed before there is a checkpoint, and another one after."""

    size: int = 48
    ranks: int = 2
    """In the last life."""
    batch_size: int | None = 4
    shuffle: bool = True
    launcher: str = "restarting"

    # torchrun waits 30 s for a process that ignores SIGTERM.
    patience: ClassVar[float] = 45.0

    @property
    def lives(self) -> tuple[Life, ...]:
        return Life(self.ranks, ends_in=0), Life(self.ranks, ends_in=1, saves=True), Life(self.ranks)

    @property
    def needs_group(self) -> bool:
        return True

    @property
    def cost(self) -> float:
        return 1.5 * sum(life.ranks for life in self.lives)

    def play(self, rank: Rank) -> None:
        number = len(list(rank.folder.glob("over-*")))
        life, before = self.lives[number], self.lives[max(number - 1, 0)]
        self._begin(rank, number)
        cut = before.checkpoint if number else None
        files = None if cut is None else [cut.file(rank.folder, old) for old in range(before.ranks)]
        setup = replace(self, ranks=life.ranks).setup(rank.index, rank.folder, rank.run_spec.workdir)
        reader = open_from(rank, setup, files)
        for epoch in range(cut.epoch if cut else 0, self.epochs):
            if epoch == life.ends_in and (hasattr(reader, "state") or not life.saves):
                self._cut_short(rank, reader, number, epoch)
            self.consume(rank, rank.steps(reader, epoch, life_name(number)))

    def _begin(self, rank: Rank, number: int) -> None:
        if int(os.environ["WORLD_SIZE"]) != self.lives[number].ranks:
            _await_the_agent()  # the other agent missed this round, and will bring about the next
        try:
            rank.join_group()
            rank.all_reduce(0)
            # This exists if the loader took a rank down: another try must not hide that.
            (rank.folder / f"begun-{number}-{rank.index}").touch(exist_ok=False)
        except (RuntimeError, FileExistsError):
            os._exit(1)
        rank.record(LifeBegan())

    def _cut_short(self, rank: Rank, reader: Reader, number: int, epoch: int) -> NoReturn:
        life = self.lives[number]
        steps = rank.steps(reader, epoch, life_name(number))
        self.consume(rank, islice(steps, COMMITTED_STEPS))
        if life.checkpoint:
            save_state(rank, reader, life.checkpoint.file(rank.folder, rank.index), epoch)
        self.consume(rank, islice(steps, _UNCOMMITTED_STEPS))
        # No rank is inside the loader when the end comes; how it takes a peer's death is FAULT-06.
        (rank.folder / f"ready-{number}-{rank.index}").touch()
        if self.brings_the_end(rank, number):
            wait_until(lambda: len(list(rank.folder.glob(f"ready-{number}-*"))) == life.ranks, inf)
            (rank.folder / f"over-{number}").touch()
            rank.record(LifeEnded())
            self.end_life(rank)
        _await_the_agent()

    def brings_the_end(self, rank: Rank, number: int) -> bool:
        return rank.index == (number + 1) % self.ranks

    def end_life(self, rank: Rank) -> None:
        os.kill(os.getpid(), signal.SIGKILL)


@dataclass(frozen=True, kw_only=True)
class NodeChange(Restart):
    """Two agents with a rank each. The visitor joins in mid-epoch, or leaves if `ranks` is 1."""

    epochs: int = 2
    launcher: str = "two-agents"

    @property
    def joins(self) -> bool:
        return self.ranks == 2

    @property
    def lives(self) -> tuple[Life, ...]:
        return Life(1 if self.joins else 2, ends_in=0, saves=True), Life(self.ranks)

    def brings_the_end(self, rank: Rank, number: int) -> bool:
        return VISITOR_VARIABLE not in os.environ

    def end_life(self, rank: Rank) -> None:
        if self.joins:
            (rank.folder / INVITATION).touch()
        else:
            os.kill(int((rank.folder / VISITOR_PID).read_text()), signal.SIGTERM)  # a preemption
            os._exit(1)  # as this rank's next all-reduce would


def _await_the_agent() -> NoReturn:
    while True:
        time.sleep(60)
