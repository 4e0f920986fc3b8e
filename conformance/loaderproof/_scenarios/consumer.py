"""Consumers that do more than read: they hand batches on, are interrupted, use threads, or peek."""

import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from loaderproof._contract import Reader, Unsupported
from loaderproof._probes.batches import on_device, rows
from loaderproof._probes.samples import Stamp
from loaderproof._probes.touches import wait_until
from loaderproof._probes.transforms import Overlap, StalledUntil
from loaderproof._remote.rank import Rank
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.core import Held, Holding, TwoLoaders, changed_batches
from loaderproof._scenarios.moments import Interrupted, pause
from loaderproof._scenarios.resume import Course, Resume, open_from
from loaderproof._scenarios.seed import watch_generators

_HANDED_OVER = 4
_TURN_SECONDS = 5.0  # in case a loader keeps the other one waiting for its whole epoch


@dataclass(frozen=True, kw_only=True)
class HandingOver(Holding):
    """Gives its first batches to a child process, as to one that saves them, and lets go of them itself."""

    by: str = ""
    """The child gets them by "fork", or through a "pipe" of `multiprocessing`."""

    def play(self, rank: Rank) -> None:
        child = None if self.by == "fork" else _Child([])
        reader = rank.open()
        steps = rank.steps(reader, 0)
        batches = ([dict(row) for row in rows(batch)] for batch in islice(steps, _HANDED_OVER))
        held = [([int(row["id"]) for row in batch], batch) for batch in batches]
        ids = [each for each, _ in held]
        if any(on_device(row["tensor"]) for _, batch in held for row in batch):
            raise Unsupported("the batches are on a device, which a forked process cannot use")
        if child is None:
            child = _Child(held)
        child.ask(held if self.by == "pipe" else [])
        held.clear()
        self.consume(rank, steps)
        self.consume(rank, rank.steps(reader, 1))
        changed = child.ask(None)
        rank.record(Held("in the child process", len(ids), ids if changed is None else changed))


class _Child:
    def __init__(self, held: list[Any]) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = multiprocessing.get_context("fork").Process(target=_hold, args=(theirs, held))
            self._process.start()

    def ask(self, more: list[Any] | None) -> Any:
        """The batches that have changed, or None if it died of looking at them. Given None, it then ends."""
        try:
            self._connection.send(more)
            return self._connection.recv()
        except (EOFError, OSError):
            return None
        finally:
            if more is None:
                self._process.join()


def _hold(connection: Connection, held: list[Any]) -> None:
    held += connection.recv()
    connection.send([])
    connection.recv()
    connection.send(changed_batches(held))


@dataclass(frozen=True, kw_only=True)
class Interrupting(Scenario):
    """Catches a Ctrl-C that comes while one sample stalls, as a notebook does, and reads the next epoch."""

    size: int = 48
    stall: int | None = 11
    """None: nothing stalls, and nothing interrupts."""

    def transform(self, folder: Path) -> Stamp:
        return Stamp() if self.stall is None else StalledUntil(at=self.stall, released=folder / "released")

    def play(self, rank: Rank) -> None:
        reader = rank.open()
        look = watch_generators(rank)
        try:
            self.consume(rank, rank.steps(reader, 0))
        except KeyboardInterrupt:
            rank.record(Interrupted())
        (rank.folder / "released").touch()
        if not self.workers:  # a worker thread may still be at work, with generators that it will put back
            look("Ctrl-C")
        self.consume(rank, rank.steps(reader, 1))
        look("Ctrl-C and another epoch")


@dataclass(frozen=True, kw_only=True)
class Alone(Scenario):
    """Every rank builds the loader, but only rank 0 reads it, as in a validation loop."""

    ranks: int = 2

    def play(self, rank: Rank) -> None:
        rank.join_group()
        if rank.index:  # its end would release rank 0 from any collective
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        reader = rank.open()
        rank.all_reduce(0)
        try:
            if not rank.index:
                self.consume(rank, rank.steps(reader, 0))
            pause(rank)
        except KeyboardInterrupt:
            rank.record(Interrupted())
            pause(rank)


@dataclass(frozen=True, kw_only=True)
class OnThreads(TwoLoaders):
    """The second loader's first step begins during that of the first loader, and ends after it.

    That order is what undoes a loader which saves the global generators and puts them back.
    """

    at_once: bool = True
    """False: the second thread starts when the first has ended."""

    def play(self, rank: Rank) -> None:
        first, second, stepped = (rank.folder / name for name in ("first", "second", "stepped"))
        setups = self.setups_to_prepare(rank.folder, rank.run_spec.workdir)
        if self.at_once:
            transforms = Overlap(begun=first, until=second), Overlap(begun=second, until=stepped)
            setups = [replace(setup, transform=each) for setup, each in zip(setups, transforms, strict=True)]
        readers = [rank.open(setup) for setup in setups]
        look, ended = watch_generators(rank), threading.Event()

        def read(reader: Reader, name: str) -> None:
            for _ in rank.steps(reader, 0, name):
                stepped.touch()
                # Further steps at once could undo the damage by chance.
                if self.at_once and name == "main" and not ended.wait(_TURN_SECONDS):
                    ended.set()
            ended.set()

        with ThreadPoolExecutor(2) as threads:
            early = threads.submit(read, readers[0], "main")
            wait_until(lambda: first.exists() or early.done(), 3600)
            late = threads.submit(read, readers[1], "second")
            early.result()
            late.result()
        look("two loaders were read on two threads")


@dataclass(frozen=True, kw_only=True)
class Peeking(Resume):
    """A resumed job that looks at one batch, as to learn its shapes, before its loop begins."""

    def play(self, rank: Rank) -> None:
        course: Course = rank.run_spec.inputs
        if self.needs_group:
            rank.join_group()
        reader = open_from(rank, rank.setup, course.states)
        next(rank.steps(reader, course.first_epoch, "peek"), None)
        self.consume(rank, rank.steps(reader, course.first_epoch))
