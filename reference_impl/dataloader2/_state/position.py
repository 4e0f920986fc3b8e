"""The state machine that owns a loader's seed, its epoch and the steps that it has delivered."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from dataloader2._state.segments import Segment
from dataloader2.error import StateError
from dataloader2.random import draw_seed


@dataclass(frozen=True)
class EpochState:
    """One rank's position as a value. The field names are those of the stored format."""

    seed: int | None = None  # None until the user gives one or the loader draws one
    seeded: bool = False  # whether the user gave it
    next_seed: int | None = None  # given during this epoch, for the next
    epoch: int = 0  # counted from the seed
    finished: bool = False
    earlier: tuple[Segment, ...] = ()  # parts of this epoch that ran with other numbers of ranks or workers
    rank: int = 0
    world_size: int = 1
    workers: int = 0
    steps: int = 0
    replay: str | None = None  # why the steps cannot be counted back to samples, if they cannot

    @property
    def under_way(self) -> bool:
        return not self.finished and bool(self.steps or self.earlier)

    @property
    def place(self) -> int:
        """A number by which ranks see whether they stand at one step of an epoch. 0 at its start."""
        return zlib.crc32(repr((self.earlier, self.steps)).encode()) + 1 if self.under_way else 0

    def restarted(self) -> EpochState:
        return replace(self, finished=False, earlier=(), steps=0, replay=None)

    def next_epoch(self) -> EpochState:
        if self.next_seed is None:
            return replace(self.restarted(), epoch=self.epoch + 1)
        return EpochState(seed=self.next_seed, seeded=True)


# Turns the states of a job's old ranks into this rank's. RuntimeError until the process group exists.
Fit = Callable[[list[EpochState]], EpochState]


class _Phase(Enum):
    NEW = auto()  # no epoch was opened yet
    OPENED = auto()  # nothing was asked of the open epoch, so another `iter` can use it
    USED = auto()  # it was read from, or a call has changed what comes next
    FINISHED = auto()


class Position:
    def __init__(self) -> None:
        self._phase = _Phase.NEW
        self._state = EpochState()  # that of the open epoch, but for its steps
        self._steps = 0
        self._loaded: list[EpochState] = []  # what the next epoch goes on from, if anything
        self._least_epoch = 0

    @property
    def state(self) -> EpochState:
        return self._state

    @property
    def steps(self) -> int:
        return self._steps

    @property
    def finished(self) -> bool:
        return self._phase is _Phase.FINISHED

    @property
    def unused(self) -> bool:
        return self._phase is _Phase.OPENED

    def seed(self, seed: int) -> None:
        self.read()
        if self._loaded and seed == self._loaded[0].seed:
            return  # a script that seeds after it restores repeats a call that the state reflects
        if any(each.under_way or each.finished for each in self._loaded):
            self._loaded = [replace(each, next_seed=seed) for each in self._loaded]
        elif self._phase is _Phase.NEW:
            self._loaded, self._state = [], EpochState(seed, seeded=True)
        else:
            self._loaded, self._state = [], replace(self._state, next_seed=seed)

    def load(self, saved: list[EpochState]) -> None:
        self.read()
        self._loaded, self._least_epoch = saved if saved[0].seed is not None else [], 0

    def rewind(self) -> None:
        self.load([(self._loaded[0] if self._loaded else self._state).restarted()])

    def skip_to(self, epoch: int) -> None:
        """Make the next epoch to open at least this one."""
        self._least_epoch = epoch

    def upcoming(self, fit: Fit) -> EpochState:
        """Where the next epoch starts."""
        state = self._state if self._phase is _Phase.NEW else self._state.next_epoch()
        if self._phase is _Phase.NEW and not state.seeded and not self._loaded:
            drawn = draw_seed(advance=True)
            state = replace(state, seed=drawn if state.seed is None else state.seed)
        state = fit(self._loaded or [state])
        if state.epoch < self._least_epoch:
            return fit([replace(state.next_epoch(), epoch=self._least_epoch)])
        return state

    def open(self, state: EpochState) -> None:
        self._phase, self._state, self._steps = _Phase.OPENED, state, state.steps
        self._loaded, self._least_epoch = [], 0

    def read(self) -> None:
        if self._phase is _Phase.OPENED:
            self._phase = _Phase.USED

    def advance(self) -> None:
        self._steps += 1

    def finish(self) -> None:
        self._phase, self._state = _Phase.FINISHED, replace(self._state, finished=True)

    def require_replay(self, reason: str) -> None:
        if self._state.replay != reason:
            self._state = replace(self._state, replay=reason)

    def to_save(self, fit: Fit, finished: bool) -> tuple[EpochState, int]:
        """The state and its steps. They are apart so that the state stays one object through an epoch."""
        if self._loaded:
            state = self._loaded[0]
            with contextlib.suppress(RuntimeError, StateError):  # the first `iter` will report it
                state = fit(self._loaded)
            return state, state.steps
        if self._state.seed is None:  # pinned now, so that the state and this loader agree
            self._state = replace(self._state, seed=draw_seed(advance=False))
        return replace(self._state, finished=True) if finished else self._state, self._steps


def resumed(
    saved: Sequence[EpochState], rank: int, world_size: int, workers: int, replay: str | None
) -> EpochState:
    """Where this rank goes on, given one old rank's state or, in rank order, that of all.

    `replay` says why the new loader cannot skip, if it cannot.
    """
    first = saved[0]
    here = replace(first, rank=rank, world_size=world_size, workers=workers, finished=False)
    if all(each.finished for each in saved):
        return replace(here.next_epoch(), rank=rank, world_size=world_size, workers=workers)
    steps = tuple(each.steps for each in saved)
    if not any(steps) and not first.earlier:
        return here.restarted()
    replay = next((each.replay for each in saved if each.replay), replay)
    # Counting treats no workers as one. A replay does not: a split graph is seeded part by part.
    same_workers = workers == first.workers or (replay is None and max(workers, 1) == max(first.workers, 1))
    same_shards = same_workers and world_size == first.world_size
    if replay is not None and (first.earlier or not same_shards):
        raise StateError(
            f"The state was saved in mid-epoch with world size {first.world_size} and num_workers="
            f"{first.workers}, and cannot resume with world size {world_size} and num_workers={workers}, "
            f"because {replay}. Resume with the old numbers, "
            "use a state from the end of an epoch, or let only map, batch and collate follow sharding_filter."
        )
    if same_shards:
        return replace(here, steps=steps[rank] if len(steps) > 1 else steps[0], replay=replay)
    segment = Segment(first.world_size, max(first.workers, 1), steps if len(set(steps)) > 1 else steps[:1])
    return replace(
        here, earlier=(*first.earlier, segment) if any(steps) else first.earlier, steps=0, replay=None
    )


def in_rank_order(saved: Sequence[EpochState]) -> list[EpochState]:
    """Check that these are one state, or one from each rank of a job in one epoch."""
    if len(saved) == 1:
        return list(saved)
    ordered = sorted(saved, key=lambda each: each.rank)
    if not any(each.steps or each.earlier or each.finished for each in saved):
        # No rank has begun, so they need not have agreed on a seed or even know their ranks.
        return ordered[:1]
    if [(each.rank, each.world_size) for each in ordered] != [(n, len(saved)) for n in range(len(saved))]:
        raise StateError(
            f"A list of states needs one from each rank of a job of world size {saved[0].world_size}, "
            f"but this one has those of ranks {[each.rank for each in saved]}."
        )
    if len({(each.seed, each.epoch, each.earlier, each.workers) for each in saved}) > 1:
        raise StateError(
            "The states are from different epochs, runs or numbers of workers. Save all at one step."
        )
    return ordered
