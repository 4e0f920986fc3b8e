"""What the iterators with and without workers have in common: how an epoch begins, or goes on."""

from __future__ import annotations

import contextlib
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import torch
import torch.distributed as dist

from dataloader2._core.pinning import why_not_pinned
from dataloader2._core.topology import group_exists
from dataloader2._core.torch_imports import IterDataPipe
from dataloader2._frontends import samplers
from dataloader2._frontends.dataloader import traps
from dataloader2._frontends.dataloader.options import Options
from dataloader2._frontends.dataloader.position import Position
from dataloader2._frontends.dataloader.tracker import Tracker, notice_restored
from dataloader2._frontends.generators import StandIn, States, global_states, set_globals


class EpochIterator(ABC):
    def __init__(self, options: Options, tracker: Tracker) -> None:
        self._options, self._tracker = options, tracker
        self._position = Position()
        self._waiting = False  # for its first `next`, to resume a loaded state
        self._prepares = False  # whether `__next__` is to call `_prepare`
        self._delivered: Any = None  # the indices of the last batch
        self._last_epoch: int | None = None
        self._pins = options.pin_memory
        if self._pins and (reason := why_not_pinned()):
            self._pins = False
            tracker.warnings.warn(f"pin_memory is set, but nothing is pinned, since {reason}.")

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._options.index_sampler)

    @abstractmethod
    def __next__(self) -> Any: ...

    def __del__(self) -> None:
        with contextlib.suppress(Exception):  # such as at the interpreter's exit
            if self._tracker.position is self._position and self._position.under_way:
                self._record()

    @property
    def _last_indices(self) -> list[Any] | None:
        """For tools that record which samples a job was given."""
        if self._options.recipe.iterable or self._delivered is None:
            return None
        return list(self._delivered) if self._options.recipe.batched else [self._delivered]

    def _reset(self, loader: Any) -> None:
        """A resume waits for the first `next`, since frameworks call `set_epoch` only after `iter`."""
        self._options = Options(loader)
        notice_restored()
        self._waiting = self._tracker.loaded is not None
        self._prepares = self._waiting or self._tracker.framework.needs_steps
        if not self._waiting:
            self._begin()

    def _prepare(self) -> None:
        tracker = self._tracker
        notice_restored()
        tracker.framework.before_step(lambda: tracker.current(self._options))
        if self._waiting or tracker.loaded is not None:
            self._begin()
            self._waiting, self._prepares = False, tracker.framework.needs_steps

    def _begin(self) -> None:
        tracker, before = self._tracker, self._tracker.position
        from_state = tracker.loaded is not None
        position = self._position = tracker.begin(self._options)
        ran = position if from_state else before
        self._last_epoch = None
        if ran is not None and ran.steps > 1 and not position.under_way:
            self._last_epoch = ran.opening.get("sampler.epoch")
        self._open(position, from_state)
        tracker.position, tracker.loaded, tracker.record = position, None, weakref.WeakMethod(self._record)

    @abstractmethod
    def _open(self, position: Position, from_state: bool) -> None:
        """Go on from the position if it is under way, and otherwise make it that of a new epoch."""

    def _record(self) -> None:  # noqa: B027
        """Bring the position up to date, where that is too costly to do at each step."""

    def _renew(self, position: Position) -> None:
        position.under_way, position.steps, position.turn = True, 0, 0
        position.openings, position.checksum, position.beyond = [], None, None
        position.batch_size, position.lead = self._options.batch_size, self._options.lead

    def _draw_seed(self) -> int:
        return int(torch.empty((), dtype=torch.int64).random_(generator=self._options.generator))

    def _draw_shared_seed(self) -> int | None:
        """The seed of a DataPipe's shuffles, which is rank 0's."""
        if not isinstance(self._options.recipe.dataset, IterDataPipe):
            return None
        seed = torch.tensor(self._draw_seed())
        if group_exists():
            self._tracker.group = self._tracker.group or dist.new_group(backend="gloo")
            dist.broadcast(seed, 0, self._tracker.group)
        return int(seed)

    def _note_opening(self) -> None:
        self._position.openings.append(self._tracker.states(self._options))

    def _warn_of_same_order(self) -> None:
        sampler = self._options.sampler
        if traps.shuffles_by_epoch(sampler) and sampler.epoch == self._last_epoch:
            self._tracker.warnings.warn(traps.SAME_ORDER.format(sampler.epoch), "same order")

    def _replay(self, restore: Callable[[], Any], *stages: Callable[[], Any]) -> None:
        """Restore the sources' own states. Then run each stage with the generators that it first ran with."""
        position, options = self._position, self._options
        theirs: set[str] = set()  # the generators that a `load_state_dict` of the user's has set

        def install(states: States) -> None:
            ours = {name: state for name, state in states.items() if name not in theirs}
            options.restore(ours)
            set_globals(ours)

        def run() -> None:
            install(position.openings[0])
            before = global_states() | options.states()
            restore()
            after = global_states() | options.states()
            theirs.update(name for name in after if after[name] != before.get(name))
            for number, stage in enumerate(stages):
                install(position.openings[number] if number < len(position.openings) else {})
                stage()

        private = StandIn(global_states())
        private.run(run)
        set_globals({name: state for name, state in private.states.items() if name in theirs})
        position.generators = {
            name: state for name, state in position.generators.items() if name not in theirs
        }
        if position.lead != options.lead:  # the saved generators belong to another place in the sampler
            real, position.lead = global_states(), options.lead
            replayed = options.states() | ({} if samplers.fixed_indices(options.sampler) else private.states)
            position.generators = {
                name: state if state == real.get(name) else replayed.get(name, state)
                for name, state in position.generators.items()
            }
        options.restore(position.generators)
        self._tracker.take_over(position)
