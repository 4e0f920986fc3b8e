"""What Lightning and Accelerate need of a loader for their checkpoints to hold its position."""

from __future__ import annotations

import warnings
import weakref
import zlib
from typing import Any

from dataloader2._frontends import samplers
from dataloader2._frontends.dataloader.cursor import is_stateful
from dataloader2._frontends.dataloader.options import Options
from dataloader2._frontends.dataloader.position import Position, read, write
from dataloader2._frontends.generators import global_states
from dataloader2.error import StateError


class Framework:
    """A plain loop, which needs nothing."""

    needs_steps = False  # whether `before_step` is to be called

    def before_step(self, current: Any) -> None:
        """`current` gives the loader's position."""

    def saving(self, position: Position) -> Position:
        return position

    def loaded(self, position: Position) -> None:
        pass

    def begins_epoch(self) -> bool:
        """Whether the framework takes the pass that is starting for a whole epoch."""
        return False

    def resizing(self, position: Position, options: Options) -> None:
        """Raise if the rest of a resized epoch would not be trained on."""


class Lightning(Framework):
    """The Trainer ends an epoch by counting, and reads a batch ahead if the loader has no length."""

    needs_steps = True

    def __init__(self, loop: Any) -> None:
        self._loop = weakref.ref(loop)
        self._before_last: Position | None = None

    def before_step(self, current: Any) -> None:
        if (loop := self._loop()) is None or (fetcher := loop._data_fetcher) is None:
            return
        if loop._combined_loader_states_to_load:
            self._load(loop)
        if fetcher.length is None:
            self._before_last = current()

    def resizing(self, position: Position, options: Options) -> None:
        fetcher = getattr(self._loop(), "_data_fetcher", None)
        samples, size = len(samplers.remaining(options.sampler, position.earlier)), options.batch_size or 1
        left = (samples // size if options.recipe.drop_last else -(-samples // size)) - position.steps
        if fetcher is not None and left > (room := len(options.index_sampler) - fetcher.fetched):
            raise StateError(
                f"{left} steps of the epoch are left, but Lightning would end it after {max(room, 0)}, since "
                "it counts on from the old job's step. Use more ranks or larger batches only with a "
                "checkpoint from the end of an epoch."
            )

    def _load(self, loop: Any) -> None:
        """The Trainer loads no state from an epoch's end, nor any after `estimated_stepping_batches`."""
        loaders = [each for each in loop._combined_loader.flattened if is_stateful(each)]
        if not loop.restarting and not all(hasattr(each, "_tracker") for each in loaders):
            return  # another kind of loader may rely on that
        states, loop._combined_loader_states_to_load = loop._combined_loader_states_to_load, []
        try:
            loop._combined_loader._load_state_dicts(states)
        except StateError as error:
            if loop.restarting:
                raise
            warnings.warn(f"The new epoch begins without the loader's state. {error}", stacklevel=2)
        if self._before_last is not None:
            warnings.warn(
                "Lightning read the epoch's first batch before it loaded the loader's state, and trains on "
                "it again. Give the dataset a __len__, or do not read estimated_stepping_batches.",
                stacklevel=2,
            )

    def saving(self, position: Position) -> Position:
        if (loop := self._loop()) is None:
            return position
        fetcher = loop._data_fetcher  # None once `fit` has returned
        if getattr(fetcher, "batches", None) and self._before_last is not None:
            return self._before_last
        ended = getattr(fetcher, "done", False) or loop.epoch_loop.batch_progress.is_last_batch
        position.under_way &= not ended
        return position

    def begins_epoch(self) -> bool:
        fetcher = getattr(self._loop(), "_data_fetcher", None)
        return fetcher is not None and fetcher.length is not None and not fetcher.fetched


class Accelerate(Framework):
    """Its wrapper counts the epochs and hands the count to the sampler, but saves it nowhere."""

    def __init__(self, wrapper: Any) -> None:
        self._wrapper = weakref.ref(wrapper)

    def saving(self, position: Position) -> Position:
        if (wrapper := self._wrapper()) is not None:
            # The wrapper sees the end, and asks for the state, before it hands on the last batch.
            at_end = wrapper.end_of_dataloader and not position.under_way
            position.iteration = wrapper.iteration + at_end
        return position

    def loaded(self, position: Position) -> None:
        if (wrapper := self._wrapper()) is not None:
            wrapper.iteration, wrapper.dl_state_dict = position.iteration, write(position)


def state_of_wrapper(wrapper: Any) -> dict[str, Any]:
    """Accelerate took it before it read a batch ahead, but saves it with the global generators of now."""
    position = read(wrapper.dl_state_dict)
    position.later = {name: zlib.crc32(state) for name, state in global_states().items()}
    return {**wrapper.dl_state_dict, **write(position)}
