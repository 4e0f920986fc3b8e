"""The iterator over one epoch."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from dataloader2.error import PauseIteration, StateError

if TYPE_CHECKING:
    from dataloader2.loader import DataLoader2

T_co = TypeVar("T_co", covariant=True)

_log = logging.getLogger("dataloader2")
_PROGRESS_SECONDS = 5.0


class Pass:
    """One epoch's stream, which outlives an iterator that was never used."""

    __slots__ = (
        "exhausted",
        "held",
        "items",
        "left",
        "limit",
        "paused",
        "replay",
        "steps",
        "touched",
        "turn",
    )

    def __init__(self, items: Iterator[Any], steps: int = 0, replay: int = 0) -> None:
        self.items = items
        self.steps = steps
        self.replay = replay  # items to read and throw away first
        self.touched = self.exhausted = self.paused = False
        self.limit: int | None = None
        self.left = 0
        self.turn = 0  # the id of the one iterator that may read
        self.held = True  # whether `next` has more to do than to hand on an item


class DataLoader2Iterator(Iterator[T_co]):
    """What `iter(loader)` returns. A loader has one valid iterator at a time."""

    def __init__(self, dataloader: DataLoader2[T_co], iterator_id: int) -> None:
        self.dataloader = dataloader
        self.iterator_id = iterator_id
        self._pass = dataloader._pass

    def __next__(self) -> T_co:
        current = self._pass
        if current.held or current.turn != self.iterator_id:
            self._admit()
        try:
            if current.replay:
                self._replay()
            item: T_co = next(current.items)
        except PauseIteration:
            raise StopIteration from None
        except StopIteration:
            current.exhausted = current.held = True
            self.dataloader._finalize_iteration()
            raise
        except BaseException:
            self.dataloader.shutdown()
            raise
        current.steps += 1
        return item

    @property
    def padded(self) -> bool:
        """Whether the item last returned is padding: a copy of another rank's, to leave out of metrics."""
        return bool(getattr(self.dataloader._sync, "padded", False))

    @property
    def padded_steps(self) -> int:
        """How many items of this epoch were padding so far."""
        return int(getattr(self.dataloader._sync, "padded_steps", 0))

    @property
    def dropped_steps(self) -> int:
        """After the epoch, how many steps this rank left out; a lower bound if the loader has no length."""
        return self.dataloader._dropped_steps() if self._pass.exhausted else 0

    def limit(self, num_batches: int | None) -> None:
        """Pause after this many more items, and again after each `resume`. None lifts the limit."""
        if self.dataloader._limit(num_batches):
            self._pass.limit, self._pass.left, self._pass.held = num_batches, num_batches or 0, True

    def resume(self) -> None:
        self.dataloader._resume()

    def _pause(self) -> None:
        self.dataloader._pause()

    def __getattr__(self, name: str) -> Any:
        if name == "_pass":
            raise AttributeError(name)
        return getattr(self._pass.items, name)

    def _admit(self) -> None:
        current, loader = self._pass, self.dataloader
        if current.turn != self.iterator_id:
            loader._finalize_iteration()
            raise RuntimeError(
                "This iterator has been invalidated because another iterator has been created from the same "
                "DataLoader2, or the loader has been shut down. Use one iterator at a time."
            )
        current.touched = True
        if current.exhausted:
            loader._finalize_iteration()
            raise StopIteration
        if current.limit is not None and current.left <= 0 and not current.paused:
            loader._pause()
        if current.paused:
            raise StopIteration
        current.left -= 1
        current.held = current.limit is not None

    def _replay(self) -> None:
        current = self._pass
        total, current.replay = current.replay, 0
        told = time.monotonic()
        for done in range(total):
            try:
                next(current.items)
            except StopIteration:
                raise StateError(
                    f"The state is at step {total}, but the epoch ended after {done}: the data has changed."
                ) from None
            if time.monotonic() - told > _PROGRESS_SECONDS:
                told = time.monotonic()
                _log.warning("Resuming: replayed %d of %d steps. loader.explain() says why.", done, total)
