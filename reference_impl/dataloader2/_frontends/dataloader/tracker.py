"""What outlasts a DataLoader's iterators: its position, and a state that waits to be resumed."""

from __future__ import annotations

import threading
import warnings
import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from dataloader2._core.topology import Topology
from dataloader2._frontends import samplers
from dataloader2._frontends.dataloader import fitting, traps
from dataloader2._frontends.dataloader.cursor import Snapshot, own_state
from dataloader2._frontends.dataloader.frameworks import Framework
from dataloader2._frontends.dataloader.options import Options
from dataloader2._frontends.dataloader.position import Place, Position
from dataloader2._frontends.generators import GLOBALS, StandIn, States, global_states

T = TypeVar("T")


class Tracker:
    def __init__(self) -> None:
        self.position: Position | None = None  # of the newest epoch
        self.loaded: Position | None = None
        self.has_resumed = False
        self.resumed = False  # whether the newest epoch is the rest of a saved one
        self.steps_at_resume = 0
        self.framework = Framework()
        self.warnings = traps.Once()
        self.record: Callable[[], Any] = lambda: None  # a weak reference to what brings `position` up to date
        self.group: Any = None  # on which the ranks share a DataPipe's seed
        self._stand_in = StandIn({})
        self._restored: set[str] = set()
        self._restored_late: set[str] = set()  # to where they stood once the next batch had been read
        self._at_load: tuple[States, int] = {}, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Tracker, (), {"loaded": self.loaded}

    def run(self, function: Callable[..., T], *args: Any) -> T:
        """With the global generators of the saved run, for as long as this process has not restored them."""
        if self._restored_late:
            self._catch_up()
        if self._stand_in.states and threading.current_thread() is threading.main_thread():
            return self._stand_in.run(function, *args)
        return function(*args)

    def states(self, options: Options) -> States:
        """Of every generator that the loader may use in this process."""
        fixed = options.workers and (options.recipe.iterable or samplers.fixed_indices(options.sampler))
        names = ["torch"] if fixed else list(GLOBALS)
        if self._restored_late:
            self._catch_up()
        ours = {} if self._stand_in.running else self._stand_in.states
        return global_states(names) | {n: ours[n] for n in names if n in ours} | options.states()

    def current(self, options: Options) -> Position:
        if self.loaded is not None:
            return self.loaded.copy()
        if (record := self.record()) is not None:
            record()
        position = new_position(options) if self.position is None else self.position.copy()
        position.setup, position.generators, position.later = options.setup(), self.states(options), {}
        if not position.under_way:  # the program may have set the sampler or the dataset since
            position.sampler = Snapshot(state=None if options.recipe.iterable else own_state(options.sampler))
            if not options.workers:
                position.places = [Place(snapshot=Snapshot(state=own_state(options.recipe.dataset)))]
        return position

    def load(self, saved: Sequence[Position], options: Options) -> None:
        position = self.loaded = fitting.fit(saved, options)
        self._at_load = global_states(), torch.initial_seed()
        self._restored, self._restored_late = set(), set()
        _waiting.add(self)
        self.notice_restored()
        epochs = _epochs(position)
        if not _steps_left(position, options):  # the next epoch may have been announced already
            epochs = {path: max(n, epochs[path]) for path, n in options.epochs().items() if path in epochs}
        options.restore(epochs)
        if not position.under_way:  # now, since another loader may share one and begin earlier
            options.restore(_generators(position))
        self.framework.loaded(position)

    def notice_restored(self) -> None:
        """Note which global generators the program has put where the loaded state has them."""
        if self.loaded is None:
            _waiting.discard(self)
        else:
            saved, later, real = self.loaded.generators, self.loaded.later, global_states()
            self._restored |= {name for name, state in real.items() if saved.get(name) == state}
            self._restored_late |= {
                name for name, state in real.items() if later.get(name) == zlib.crc32(state)
            }

    def begin(self, options: Options) -> Position:
        """Where a new pass starts. If that position is `under_way`, the pass is the rest of an epoch."""
        if self.loaded is None:
            self._warn_of_peek(options)
            self._stand_in.leave(self._restored_late)
            self._stand_in.give_way()
            self._restored_late = set()
            self.resumed = False
            return new_position(options)
        position, self.has_resumed = fitting.fit([self.loaded], options), True
        saved_epochs = _epochs(position)
        later = any(number > saved_epochs.get(path, number) for path, number in options.epochs().items())
        if position.under_way and (later or (position.steps and self.framework.begins_epoch())):
            self._warn_of_rest(position, options)
            fitting.leave_epoch(position, options)
            options.restore(_generators(position))
        elif position.earlier:
            self.framework.resizing(position, options)
        self.resumed, self.steps_at_resume = position.under_way, position.steps
        return position

    def take_over(self, position: Position) -> None:
        """Stand in for the global generators that are not where the saved run left them."""
        (at_load, seed_at_load), real = self._at_load, global_states()
        states = {n: state for n, state in position.generators.items() if n in real and state != real[n]}
        states = {name: state for name, state in states.items() if name not in self._restored}
        if not position.under_way:  # the program may have seeded a generator for the new epoch
            seeded = {name for name in at_load if at_load[name] != real[name]}
            seeded -= {"torch"} if torch.initial_seed() == seed_at_load else set()
            states = {
                name: state for name, state in states.items() if name not in seeded | self._restored_late
            }
        self._stand_in = StandIn(states)

    def _catch_up(self) -> None:
        """After the batch that the saved run had read ahead, the program's generators are the right ones."""
        position = self.position
        if self.loaded is None and position is not None and position.steps > self.steps_at_resume:
            self._stand_in.leave(self._restored_late)
            self._restored_late = set()

    def _warn_of_peek(self, options: Options) -> None:
        position = self.position
        peeked = self.resumed and position is not None and position.steps <= self.steps_at_resume + 1
        if peeked and position is not None and _steps_left(position, options):
            warnings.warn(
                "The resumed epoch was left after one batch, so its remaining samples are skipped. If that "
                "was a peek such as next(iter(loader)), call load_state_dict after it.",
                stacklevel=2,
            )

    def _warn_of_rest(self, position: Position, options: Options) -> None:
        if left := _steps_left(position, options):
            count = "the rest" if left < 0 else left
            warnings.warn(
                f"The program has moved past the epoch of the loaded state, so {count} of its batches are "
                "skipped. To train on them, resume with the number of the epoch that was under way.",
                stacklevel=2,
            )


_waiting: weakref.WeakSet[Tracker] = weakref.WeakSet()


def notice_restored() -> None:
    """Before any loader draws, since the others could no longer tell afterwards."""
    for tracker in list(_waiting):
        tracker.notice_restored()


def _steps_left(position: Position, options: Options) -> int:
    """Negative if that cannot be told."""
    if not position.under_way:
        return 0
    if position.earlier or not (options.elastic or samplers.fixed_indices(options.sampler)):
        return -1
    return max(0, len(options.index_sampler) - position.steps)


def _generators(position: Position) -> States:
    return {name: state for name, state in position.generators.items() if type(state) is not int}


def new_position(options: Options) -> Position:
    here = options.topology or Topology()
    return Position({}, options.batch_size, here.rank, here.world_size, options.workers)


def _epochs(position: Position) -> dict[str, int]:
    states = position.opening if position.under_way else position.generators
    return {path: number for path, number in states.items() if type(number) is int}
