"""The public class."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import torch.utils.data

from dataloader2._frontends.dataloader import position
from dataloader2._frontends.dataloader.frameworks import Accelerate, Lightning
from dataloader2._frontends.dataloader.in_process import InProcessIterator
from dataloader2._frontends.dataloader.iterator import EpochIterator
from dataloader2._frontends.dataloader.multiprocess import IndexedIterator, StreamIterator
from dataloader2._frontends.dataloader.options import DefaultFactor, Options
from dataloader2._frontends.dataloader.tracker import Tracker
from dataloader2._loader.lightning import calling_fit_loop
from dataloader2.error import StateError

T_co = TypeVar("T_co", covariant=True)
Prepared = TypeVar("Prepared")


class DataLoader(torch.utils.data.DataLoader[T_co]):
    """torch's DataLoader, with the same arguments, batches and random numbers, that can also resume.

    docs/dataloader.md describes it.
    """

    if not TYPE_CHECKING:
        # The signature is that of the installed torch, which frameworks read to rebuild a loader.
        @functools.wraps(torch.utils.data.DataLoader.__init__, ("__doc__", "__annotations__"))
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            if self.num_workers and kwargs.get("prefetch_factor") is None:
                self.prefetch_factor = DefaultFactor(self.prefetch_factor)

    def __iter__(self) -> Any:
        if (loop := calling_fit_loop()) is not None:
            self._tracker.framework = Lightning(loop)
        if not (self.persistent_workers and self.num_workers):
            return self._get_iterator()
        if self._iterator is None:
            self._iterator = self._get_iterator()
        else:
            self._iterator._reset(self)
        return self._iterator

    def _get_iterator(self) -> Any:
        """Subclasses of torch's DataLoader override this too."""
        options = Options(self)
        iterator = _iterator_for(options)(options, self._tracker)
        iterator._reset(self)
        return iterator

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that the newest iterator gave."""
        tracker = self._tracker
        current = tracker.current(Options(self))
        return position.write(current if tracker.loaded is not None else tracker.framework.saving(current))

    def load_state_dict(self, state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Have the next iterator go on from a state, or from the list of the states of all ranks."""
        states = state_dict if isinstance(state_dict, list | tuple) else [state_dict]
        if not states:
            raise StateError("The list of states is empty. Pass one state, or one for each rank.")
        self._tracker.load([position.read(state) for state in states], Options(self))

    @classmethod
    def adopt(cls, prepared: Prepared) -> Prepared:
        """Replace torch's DataLoader inside a loader from `accelerator.prepare`, and return that loader."""
        wrapper: Any = prepared
        if type(wrapper).__name__ != "DataLoaderShard":
            raise TypeError(
                "adopt takes the DataLoaderShard that accelerator.prepare returns, but got a "
                f"{type(wrapper).__name__}. For an iterable dataset, set dispatch_batches=False in "
                "Accelerate's DataLoaderConfiguration."
            )
        base = wrapper.base_dataloader
        loader = cls(base.dataset, num_workers=0)
        vars(loader).update({name: value for name, value in vars(base).items() if name in vars(loader)})
        loader._tracker.framework = Accelerate(wrapper)
        wrapper.base_dataloader, wrapper.use_stateful_dataloader = loader, True
        wrapper.dl_state_dict = loader.state_dict()
        return prepared

    @functools.cached_property
    def _tracker(self) -> Tracker:
        return Tracker()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no workers and no position, but it has a state that was loaded and not yet resumed."""
        tracker = Tracker()
        tracker.loaded = self._tracker.loaded
        return vars(self) | {"_iterator": None, "_tracker": tracker}


def _iterator_for(options: Options) -> type[EpochIterator]:
    if not options.workers:
        return InProcessIterator
    return StreamIterator if options.recipe.iterable else IndexedIterator
