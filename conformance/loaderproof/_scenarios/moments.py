"""Scenarios that bring a loader to some moment, where the checking process looks at it or acts on it."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from loaderproof._contract import Reader, Setup
from loaderproof._history.events import Event
from loaderproof._probes.faults import Fault, Sabotage
from loaderproof._remote.rank import Rank
from loaderproof._scenarios.faults import Troubled, catching

SHARED_MEMORY = Path("/dev/shm")
MOMENTS = {
    "built": "before its first epoch",
    "begun": "before its first step",
    "middle": "in mid-epoch",
    "end": "after an epoch",
    "failed": "after a transform's exception",
    "bereaved": "after a worker's death",
    "waiting": "with a transform stalled",
    "timed-out": "after a timeout",
}
FAULT_OF_MOMENT = {"failed": "error", "bereaved": "kill", "waiting": "stall", "timed-out": "stall"}
_STEPS_TO_MIDDLE = 6
_UNTIL_EXIT: list[object] = []


class Paused(Event):
    """The rank waits at its gate."""


class SegmentMapped(Event):
    inode: int


class Interrupted(Event):
    """The consumer got a KeyboardInterrupt."""


class ScriptEnded(Event):
    """The rank goes on to the interpreter's own shutdown."""


def gate(folder: Path, rank: int) -> Path:
    return folder / f"gate-{rank}"


def pause(rank: Rank) -> None:
    """Sleep, at no cost in processor time, until the checking process writes to this rank's gate."""
    path = gate(rank.folder, rank.index)
    if not path.exists():
        os.mkfifo(path)
    with path.open("r+b", buffering=0) as waiting:
        rank.record(Paused())
        waiting.read(1)


def record_segments(rank: Rank) -> None:
    """Name the shared memory that this process and its forks map, even if for too short a time to be seen."""
    device = SHARED_MEMORY.stat().st_dev if SHARED_MEMORY.exists() else None

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "mmap.__new__":
            with contextlib.suppress(OSError):
                if (status := os.fstat(arguments[0])).st_dev == device and status.st_nlink:
                    rank.record(SegmentMapped(status.st_ino))

    sys.addaudithook(hook)


@dataclass(frozen=True, kw_only=True)
class Halted(Troubled):
    """Each rank pauses at the moment, except at "waiting", where the loader is what keeps it."""

    size: int = 120
    moment: str = "middle"
    kilobytes: int = 0
    timeout: float | None = None

    def setup(self, rank: int, folder: Path, workdir: Path) -> Setup:
        kind = FAULT_OF_MOMENT.get(self.moment)
        fault = None if kind is None else Fault(kind=kind, at=11, spared=0, folder=folder, rank=rank)
        transform = Sabotage(
            fault=fault, kilobytes=self.kilobytes, with_bytes=True, touches=folder / "touches"
        )
        return replace(super().setup(rank, folder, workdir), transform=transform, timeout=self.timeout)

    def play(self, rank: Rank) -> None:
        record_segments(rank)
        if self.needs_group:
            rank.join_group()
        self.act(rank)

    def act(self, rank: Rank) -> None:
        self.reach(rank, rank.open())

    def reach(self, rank: Rank, reader: Reader) -> Iterator[Any]:
        """Returns the live iterator, once the checking process lets the rank go on."""
        steps: Iterator[Any] = iter(())
        ran_out = False
        try:
            with catching(rank) if self.moment in FAULT_OF_MOMENT else contextlib.nullcontext():
                if self.moment != "built":
                    steps = rank.steps(reader, 0)
                count = {"begun": 0, "middle": _STEPS_TO_MIDDLE}.get(self.moment)
                self.consume(rank, islice(steps, count))
                ran_out = True
            # While one rank waits for a stalled transform, another may come to the end of its shard.
            if self.moment != "waiting" or (self.ranks > 1 and ran_out):
                pause(rank)
        finally:
            (rank.folder / "relent").touch()
        return steps


@dataclass(frozen=True, kw_only=True)
class Ambushed(Halted):
    """The checking process kills a worker during the pause, and the consumer reads on."""

    ambush: str | None = None

    def act(self, rank: Rank) -> None:
        with catching(rank):
            reader = rank.open()
            self.consume(rank, self.reach(rank, reader))
            self.consume(rank, rank.steps(reader, 1))


@dataclass(frozen=True, kw_only=True)
class Closing(Halted):
    """Round after round, build a loader, close it twice at the moment, and pause again."""

    rounds: int = 3

    def act(self, rank: Rank) -> None:
        for _ in range(self.rounds):
            reader, steps = rank.open(), None
            with contextlib.suppress(KeyboardInterrupt):  # how a consumer that is waiting comes to close
                steps = self.reach(rank, reader)
            rank.close(reader)
            rank.close(reader)
            # A loader with no close of its own stops when its iterator and its batches are gone.
            del steps
            gc.collect()
            pause(rank)


@dataclass(frozen=True, kw_only=True)
class Leaving(Halted):
    """A script that ends, or is ended, with its loader and iterator in global variables."""

    closes: bool = False
    """Close the loader on the way out, as a `with` block would."""
    signal: str | None = None
    """What the checking process sends to the rank alone."""

    def act(self, rank: Rank) -> None:
        _UNTIL_EXIT.append(reader := rank.open())
        try:
            _UNTIL_EXIT.append(self.reach(rank, reader))
        except KeyboardInterrupt:
            rank.record(Interrupted())
            raise
        finally:
            if self.closes:
                rank.close(reader)

    def finish(self, rank: Rank) -> None:
        rank.record(ScriptEnded())
        raise SystemExit(0)
