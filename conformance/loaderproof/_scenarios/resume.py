"""Save a loader's state into files, and start a loader from such files."""

import math
import pickle
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from loaderproof._contract import Reader, Setup, Unsupported
from loaderproof._history import events
from loaderproof._history.events import Event
from loaderproof._probes.samples import Samples, Stamp
from loaderproof._remote.program import LoaderRaised
from loaderproof._remote.rank import Rank
from loaderproof._scenarios.base import Scenario


@dataclass(frozen=True)
class Cut:
    """A point at which a state is taken. A number counts the steps that this job has taken in the epoch."""

    epoch: int
    at: int | Literal["built", "last", "end"]

    def __str__(self) -> str:
        if self.at == "built":
            return "before it was iterated"
        words = {0: "before the first step", "last": "after the last step", "end": "after the end"}
        return f"{words.get(self.at, f'after step {self.at}')} of epoch {self.epoch}"

    @property
    def asking(self) -> str:
        return f"when it was asked for its state {self}"

    @property
    def steps(self) -> int | None:
        """The steps before it; None for all of them."""
        return self.at if isinstance(self.at, int) else {"built": 0}.get(self.at)

    def file(self, folder: Path, rank: int) -> Path:
        return folder / f"state-{self.epoch}-{self.at}-rank{rank}.pt"


@dataclass(frozen=True, kw_only=True)
class Course:
    """What one job of a `Resume` scenario does."""

    states: tuple[Path, ...] | None = None
    first_epoch: int = 0
    save_everywhere: bool = False
    until: Cut | None = None
    """Save here, and stop."""
    only: Cut | None = None
    """With `save_everywhere`: no job will start from any other state, so leave those out."""
    before_first_step: bool = True
    """With `save_everywhere`: also between opening an epoch and its first step."""
    last_steps: tuple[int, ...] = ()
    """With `save_everywhere`: for each epoch, the last step after which to save."""

    def saves_at(self, cut: Cut) -> bool:
        if cut.at == 0 and not self.before_first_step:
            return False
        if self.last_steps and isinstance(cut.at, int) and cut.at > self.last_steps[cut.epoch]:
            return False
        if self.only is None or cut == self.only:
            return self.save_everywhere or cut == self.until
        return self.only == Cut(cut.epoch, "last")  # no step is known to be the last before the next


class Unsaved(events.Raised):
    """The state for `file` could not be taken. The type `Unsupported` marks the adapter's refusal."""

    file: str = ""


def require_state(reader: Reader) -> None:
    if not hasattr(reader, "state"):
        raise Unsupported("the loader has no state to save")


def save_state(rank: Rank, reader: Any, path: Path, epoch: int) -> Any:
    import torch

    with rank.calling("state", epoch):
        torch.save(state := reader.state(), unfinished := path.with_suffix(".part"))
    unfinished.replace(path)
    return state


def open_from(rank: Rank, setup: Setup, files: Sequence[Path] | None) -> Reader:
    import torch

    with rank.calling("open"):
        states = None if files is None else [torch.load(path, weights_only=False) for path in files]
    return rank.open(setup, states)


@dataclass(frozen=True, kw_only=True)
class Resume(Scenario):
    """Plays the `Course` that is its run's input. `abandon` leaves the first epoch only."""

    cuts: int = 5
    """The most points in mid-epoch that a sweep tries."""
    counted: bool = False
    """Log every call of the transform."""

    def plain(self, **changes: Any) -> "Resume":
        """Without the fields of a subclass, so that scenarios which begin alike share that run."""
        changes["nodes"] = math.gcd(self.nodes, changes.get("ranks", self.ranks))
        return Resume(**{each.name: getattr(self, each.name) for each in fields(Resume)} | changes)

    def setup(self, rank: int, folder: Path, workdir: Path) -> Setup:
        setup = super().setup(rank, folder, workdir)
        # The same path in every job, for a loader may refuse the state of another transform.
        return replace(setup, transform=Stamp(touches=touch_log(workdir))) if self.counted else setup

    def play(self, rank: Rank) -> None:
        course: Course = rank.run_spec.inputs
        if self.needs_group:
            rank.join_group()
        reader = open_from(rank, rank.setup, course.states)
        if course.save_everywhere:
            require_state(reader)
        for cut in self._walk(rank, reader, course.first_epoch):
            if course.saves_at(cut):
                self._try_to_save(rank, reader, cut)
            if cut == course.until:
                return

    def _walk(self, rank: Rank, reader: Reader, first_epoch: int) -> Iterator[Cut]:
        yield Cut(first_epoch, "built")
        for number in range(first_epoch, self.epochs):
            steps = rank.steps(reader, number)
            yield Cut(number, 0)
            for taken, _ in enumerate(steps, 1):
                yield Cut(number, taken)
                if number == 0 and taken == self.abandon:
                    break
            else:
                yield Cut(number, "end")
            del steps

    def _try_to_save(self, rank: Rank, reader: Reader, cut: Cut) -> None:
        """A state that cannot be taken fails only the cases that need it."""
        path = cut.file(rank.folder, rank.index)
        rank.record(events.Phase(cut.asking))
        try:
            save_state(rank, reader, path, cut.epoch)
        except LoaderRaised as raised:
            rank.record(Unsaved(file=path.name, **raised.fields()))
        except Unsupported as refusal:
            rank.record(Unsaved("Unsupported", str(refusal) or "the adapter gives no reason", file=path.name))
        rank.record(events.Phase(""))


def touch_log(workdir: Path) -> Path:
    return workdir.with_suffix(".touches")


@dataclass(frozen=True, kw_only=True)
class Mismatch(Resume):
    """Resumed with another seed or size."""

    to_seed: int | None = None
    to_size: int | None = None

    def changed(self) -> Resume:
        return self.plain(seed=self.to_seed or self.seed, size=self.to_size or self.size)


@dataclass(frozen=True, kw_only=True)
class Resize(Resume):
    """Resumed with other ranks or workers and, given `then_ranks`, a few steps later with others again."""

    size: int = 48
    """Divides by every world size, so that no remainder hides what a resume loses."""
    to_ranks: int | None = None
    to_workers: int | None = None
    then_ranks: int | None = None

    def resized(self) -> list[Resume]:
        workers = self.workers if self.to_workers is None else self.to_workers
        ranks = [self.to_ranks or self.ranks, *([self.then_ranks] if self.then_ranks else [])]
        return [self.plain(ranks=each, workers=workers) for each in ranks]


@dataclass(frozen=True)
class HeldSamples(Samples):
    """Takes room, as data in memory does, so that a state which contains its source grows."""

    content: bytes = field(default=b"", repr=False)


class Weighed(Event):
    bytes: int
    refusal: str | None = None  # by torch.load(weights_only=True)
    digest: int = 0


@dataclass(frozen=True, kw_only=True)
class Weigh(Scenario):
    """Records the state's size, and whether it loads safely, all through one epoch."""

    size: int = 12_000
    """More than the usual shuffle buffers hold: one that fills up is bounded, and is no growth."""
    batch_size: int | None = 1000

    def setup(self, rank: int, folder: Path, workdir: Path) -> Setup:
        source = HeldSamples(self.size, content=bytes(self.size))
        return replace(super().setup(rank, folder, workdir), source=source)

    def play(self, rank: Rank) -> None:
        reader = rank.open()
        require_state(reader)
        with rank.calling("epoch", 0):
            batches = iter(reader.epoch(0))
        # Not through `rank.steps`: recording this many samples would take longer than loading them.
        for _ in range(self.size):
            with rank.calling("next", 0):
                if next(batches, None) is None:
                    break
            self._weigh(rank, reader)

    def _weigh(self, rank: Rank, reader: Reader) -> None:
        import torch

        path, refusal = rank.folder / "state.pt", None
        state = save_state(rank, reader, path, 0)
        try:
            torch.load(path, weights_only=True)
        except pickle.UnpicklingError as error:
            refusal = str(error)
        rank.record(Weighed(len(stored := pickle.dumps(state)), refusal, zlib.crc32(stored)))
