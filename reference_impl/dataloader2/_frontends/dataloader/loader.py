"""The public class."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch.utils.data

from dataloader2._frontends import threads
from dataloader2._frontends.dataloader import position
from dataloader2._frontends.dataloader.cursor import is_stateful
from dataloader2._frontends.dataloader.frameworks import Accelerate, Lightning, state_of_wrapper
from dataloader2._frontends.dataloader.in_process import InProcessIterator
from dataloader2._frontends.dataloader.iterator import EpochIterator
from dataloader2._frontends.dataloader.multiprocess import IndexedIterator, StreamIterator
from dataloader2._frontends.dataloader.options import DefaultFactor, Options
from dataloader2._frontends.dataloader.tracker import Tracker
from dataloader2._loader.lightning import calling_fit_loop
from dataloader2.error import StateError

T_co = TypeVar("T_co", covariant=True)
Prepared = TypeVar("Prepared")
Init = TypeVar("Init", bound=Callable[..., None])


def _with_signature_of_torch(init: Init) -> Init:
    """That of the installed torch and `num_threads`. Frameworks read it to rebuild a loader."""
    signature = inspect.signature(torch.utils.data.DataLoader.__init__)
    added = inspect.Parameter("num_threads", inspect.Parameter.KEYWORD_ONLY, default=0, annotation=int)
    signature = signature.replace(parameters=[*signature.parameters.values(), added])
    vars(init).update(__signature__=signature, __wrapped__=torch.utils.data.DataLoader.__init__)
    return init


class DataLoader(torch.utils.data.DataLoader[T_co]):
    """torch's DataLoader, with the same arguments, batches and random numbers, that can also resume.

    docs/dataloader.md describes it.
    """

    num_threads = 0

    @_with_signature_of_torch
    def __init__(self, *args: Any, num_threads: int = 0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.prefetch_factor is not None and kwargs.get("prefetch_factor") is None:
            self.prefetch_factor = DefaultFactor(self.prefetch_factor)
        threads.check(
            self.dataset, num_threads, iterable=isinstance(self.dataset, torch.utils.data.IterableDataset)
        )
        if num_threads and is_stateful(self.dataset):
            raise ValueError(
                f"{type(self.dataset).__name__} has a state_dict, so the order of its reads matters. "
                "Leave out num_threads."
            )
        self.num_threads = num_threads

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
    def adopt(cls, prepared: Prepared, *, num_threads: int = 0) -> Prepared:
        """Replace torch's DataLoader inside a loader from `accelerator.prepare`, and return that loader."""
        wrapper: Any = prepared
        if type(wrapper).__name__ != "DataLoaderShard":
            raise TypeError(
                "adopt takes the DataLoaderShard that accelerator.prepare returns, but got a "
                f"{type(wrapper).__name__}. For an iterable dataset, set dispatch_batches=False in "
                "Accelerate's DataLoaderConfiguration."
            )
        base = wrapper.base_dataloader
        loader = cls(base.dataset, num_threads=num_threads)
        vars(loader).update({name: value for name, value in vars(base).items() if name in vars(loader)})
        loader.num_threads = num_threads
        loader._tracker.framework = Accelerate(wrapper)
        wrapper.base_dataloader, wrapper.use_stateful_dataloader = loader, True
        wrapper.dl_state_dict = loader.state_dict()
        wrapper.state_dict = functools.partial(state_of_wrapper, wrapper)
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
