"""What Lightning's Trainer expects of a loader, beyond what a plain loop does."""

from __future__ import annotations

import sys
import warnings
import weakref
from types import SimpleNamespace
from typing import Any

from dataloader2._loader.callers import calling_frames
from dataloader2._state.position import EpochState
from dataloader2.error import StateError


def calling_fit_loop() -> Any:
    """The Trainer's training loop, if it is setting up its data just now."""
    imported = "lightning" in sys.modules or "pytorch_lightning" in sys.modules
    loops = (frame.f_locals.get("self") for frame in (calling_frames("setup_data") if imported else ()))
    return next((loop for loop in loops if hasattr(loop, "_combined_loader_states_to_load")), None)


class Lightning:
    """Inactive, and so a plain loop's rules, until the user asks for it or the Trainer calls `iter`."""

    def __init__(self, active: bool) -> None:
        self.active = active
        self._fit_loop: Any = lambda: None
        self._announced = False

    def notice_trainer(self) -> None:
        if (loop := calling_fit_loop()) is not None:
            self.active, self._fit_loop, self._announced = True, weakref.ref(loop), False

    def batch_sampler(self, loader: Any) -> Any:
        """Lightning announces each epoch to this object's `sampler.set_epoch`."""
        if not self.active:
            raise AttributeError("A DataLoader2 has no batch_sampler.")
        return SimpleNamespace(sampler=SimpleNamespace(set_epoch=lambda epoch: self._announce(loader, epoch)))

    def trained(self, loader: Any, steps: int) -> tuple[int, bool]:
        """How many of the delivered steps the Trainer has taken, and whether it takes the epoch for ended."""
        loop = self._fit_loop()
        steps = max(0, steps - len(getattr(loop and loop._data_fetcher, "batches", ())))
        try:
            return steps, 0 < steps == len(loader)
        except TypeError:
            if loop is None:
                warnings.warn(
                    "The loader has no length, so unless limit_train_batches is set, Lightning reads a batch "
                    "ahead of the step and a resume loses it. Set that to the steps of an epoch.",
                    stacklevel=4,
                )
            return steps, False

    def _announce(self, loader: Any, epoch: int) -> None:
        """Lightning loads no state from an epoch's end, and may end an epoch early."""
        loop, first, self._announced = self._fit_loop(), not self._announced, True
        if loop is None or not first:
            loader._move_to(epoch, or_later=True)
            return
        # If `estimated_stepping_batches` was read, the loop was set up too early to load the states.
        waiting = loop._combined_loader_states_to_load
        loop._load_combined_loader_states()
        if waiting is not loop._combined_loader_states_to_load or loader._position.state.epoch < epoch:
            loader._position.set_epoch(epoch, or_later=True)
            iter(loop._data_fetcher)  # which also drops a batch that it has read ahead
        _refuse_more_ranks(loader._position.state)

    def __getstate__(self) -> dict[str, Any]:
        return {"active": self.active}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__init__(state["active"])  # type: ignore[misc]


def _refuse_more_ranks(state: EpochState) -> None:
    """The Trainer keeps its count of steps, so with more ranks it would end the epoch too soon."""
    fewest = min((each.world_size for each in state.earlier), default=state.world_size)
    if fewest < state.world_size:
        raise StateError(
            f"Lightning would end this epoch early and skip samples, because its world size has grown from "
            f"{fewest} to {state.world_size}. Finish the epoch with world size {fewest}, or resume from a "
            "checkpoint at the end of an epoch."
        )
