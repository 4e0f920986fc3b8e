"""Patch torch, Accelerate and the reference, so that the watcher sees what their loaders deliver.

Each patch calls the original with the same arguments, returns its result, and uses no random number.
"""

import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

from loaderproof._remote.audit.identity.generators import Before, generators_of
from loaderproof._remote.audit.inspection import attribute, is_dataloader2, torch_loader
from loaderproof._remote.audit.recording import wrapper
from loaderproof._remote.audit.watching import from_dataset
from loaderproof._remote.audit.watching.indices import PENDING, delivered_indices, follow_indices
from loaderproof._remote.audit.watching.inner import Inner
from loaderproof._remote.audit.watching.patching import around
from loaderproof._remote.audit.watching.watcher import Iteration, Watcher

_ITERATION = "_loaderproof_iteration"
_DISCARD = Inner()
"""Nothing is added to it."""


class _Nesting(threading.local):
    inner: Inner | None = None
    """Set while a watched loader is at work. The loaders within it are not recorded."""
    starting: Iteration | None = None
    """The iteration for which workers may be forked now."""


_nesting = _Nesting()
_watcher: Watcher


def patch(module: ModuleType, settings: Mapping[str, Any]) -> None:
    global _watcher
    if module.__name__ == "torch":
        _watcher = Watcher(settings)
    _PATCHES[module.__name__](module)


def _within(inner: Inner, iteration: Iteration | None, function: Callable[[], Any]) -> Any:
    outer = _nesting.inner, _nesting.starting
    _nesting.inner, _nesting.starting = inner, iteration or _nesting.starting
    try:
        return function()
    finally:
        _nesting.inner, _nesting.starting = outer


def _patch_torch(torch: Any) -> None:
    module = importlib.import_module("torch.utils.data.dataloader")
    loader_class, iterator_class = module.DataLoader, module._BaseDataLoaderIter
    _patch_iterators(iterator_class)
    _patch_fetchers(module._DatasetKind, torch.utils.data.get_worker_info)
    _patch_checkpoints(torch)
    _patch_training(torch)
    wrapper.observers.append(_watch_recorded)

    def iterate(original: Any, loader: Any) -> Any:
        if _nesting.inner is not None:
            return original(loader)
        iteration, inner = _watcher.begin(loader), Inner()
        batches = _within(inner, iteration, lambda: original(loader))
        if isinstance(batches, iterator_class):
            batches.__dict__[_ITERATION] = iteration
            return batches
        return batches if iteration is None else _WatchedIterator(batches, iteration, inner)

    def init_subclass(subclass: Any, /, **kwargs: Any) -> None:
        super(loader_class, subclass).__init_subclass__(**kwargs)
        around(subclass, "__iter__")(iterate)
        _patch_states(subclass)

    around(loader_class, "__iter__")(iterate)
    loader_class.__init_subclass__ = classmethod(init_subclass)

    @around(loader_class, "__len__")
    def length(original: Any, loader: Any) -> Any:
        steps = original(loader)
        with _watcher.guard():
            _watcher.lengths[loader] = steps
        return steps


def _patch_training(torch: Any) -> None:
    @around(torch.autograd, "backward")
    def backward(original: Any, *args: Any, **kwargs: Any) -> Any:
        _watcher.backward_began(by_grad=False)
        return original(*args, **kwargs)

    # Not `autograd.grad` itself, which torch.compile knows by its identity.
    @around(torch.autograd, "_engine_run_backward")
    def run_backward(original: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("accumulate_grad") is False and _nesting.inner is None:
            _watcher.backward_began(by_grad=True)
        return original(*args, **kwargs)

    join_class = getattr(sys.modules.get("torch.distributed.algorithms.join"), "Join", None)

    @around(join_class, "__enter__")
    def enter(original: Any, join: Any) -> Any:
        with _watcher.guard():
            _watcher.join_began(join)
        return original(join)

    @around(join_class, "__exit__")
    def leave(original: Any, join: Any, *error: Any) -> Any:
        _watcher.joins.discard(id(join))
        return original(join, *error)


def _patch_checkpoints(torch: Any) -> None:
    @around(torch, "save")
    def save(original: Any, *args: Any, **kwargs: Any) -> Any:
        if _nesting.inner is None and (args or "obj" in kwargs):
            with _watcher.guard():  # first, since the job may be killed as soon as the file is there
                _watcher.checkpoint_saved(args[0] if args else kwargs["obj"])
        return original(*args, **kwargs)

    @around(torch, "load")
    def load(original: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = original(*args, **kwargs)
        if _nesting.inner is None and torch.utils.data.get_worker_info() is None:
            with _watcher.guard():
                _watcher.checkpoint_loaded(loaded)
        return loaded

    # pickle finds a function by its module and name.
    torch.serialization.save, torch.serialization.load = torch.save, torch.load

    def file_used(event: str, args: tuple[Any, ...]) -> None:
        """A checkpoint of any other format is a file that one start writes and the next one reads."""
        if (event != "open" and event != "os.rename") or _nesting.inner is not None:
            return
        path, mode = (args[1], "w") if event == "os.rename" else args[:2]
        if isinstance(path, str | os.PathLike) and mode:
            with _watcher.guard():
                _watcher.file_opened(os.fsdecode(path), mode)

    sys.addaudithook(file_used)


def _patch_safetensors(module: Any) -> None:
    """Its files are opened outside Python. It keeps no order of the tensors."""

    @around(module, "save_file")
    def save_file(original: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if _nesting.inner is None:
            with _watcher.guard():
                _watcher.checkpoint_saved(dict(sorted(tensors.items())))
        return original(tensors, *args, **kwargs)

    @around(module, "load_file")
    def load_file(original: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = original(*args, **kwargs)
        if _nesting.inner is None:
            with _watcher.guard():
                _watcher.checkpoint_loaded(dict(sorted(tensors.items())))
        return tensors


def _patch_iterators(base: Any) -> None:
    follow_indices(base)
    original_next = base.__next__

    @around(base, "_reset")
    def reset(original: Any, iterator: Any, *args: Any, **kwargs: Any) -> None:
        original(iterator, *args, **kwargs)
        iterator.__dict__.pop(PENDING, None)

    @functools.wraps(original_next)
    def next_batch(iterator: Any) -> Any:
        """A job pays for this at every step."""
        inner, _nesting.inner = _nesting.inner, _DISCARD
        iteration = iterator.__dict__.get(_ITERATION) if inner is None else None
        try:
            batch = original_next(iterator)
        except StopIteration:
            if iteration is not None:
                iteration.end()
            raise
        except Exception:
            delivered_indices(iterator)
            raise
        finally:
            _nesting.inner = inner
        indices = delivered_indices(iterator)
        if iteration is not None:
            iteration.deliver(batch, indices)
        elif inner is not None and inner is not _DISCARD:
            with _watcher.guard():
                inner.add(batch, indices)
        return batch

    base.__next__ = next_batch


def _patch_fetchers(dataset_kind: Any, worker_info: Callable[[], Any]) -> None:
    """Note which generators a worker's first batch used, and in what state it found and left them."""
    original = dataset_kind.create_fetcher

    def create_fetcher(*args: Any, **kwargs: Any) -> Any:
        fetcher, iteration, worker = original(*args, **kwargs), _nesting.starting, worker_info()
        if worker is not None:
            _nesting.starting = None  # a persistent worker does not learn of later iterations
        if iteration is None or not iteration.indexed:
            return fetcher

        def first_fetch(indices: Any) -> Any:
            del fetcher.fetch
            before = {}
            with _watcher.guard():
                generators = generators_of(fetcher.dataset, fetcher.collate_fn)
                before = {name: Before(each) for name, each in generators.items()}
            batch = fetcher.fetch(indices)
            with _watcher.guard():
                used = {name: states for name, each in before.items() if (states := each.used())}
                iteration.generators_used(worker.id if worker else 0, used)
            return batch

        fetcher.fetch = first_fetch
        return fetcher

    dataset_kind.create_fetcher = staticmethod(create_fetcher)


def _patch_states(loader_class: Any) -> None:
    @around(loader_class, "state_dict")
    def state_dict(original: Any, loader: Any, *args: Any, **kwargs: Any) -> Any:
        state = _within(_DISCARD, None, lambda: original(loader, *args, **kwargs))
        if _nesting.inner is None:
            with _watcher.guard():
                _watcher.state_saved(loader, state)
        return state

    @around(loader_class, "load_state_dict")
    def load_state_dict(original: Any, loader: Any, *args: Any, **kwargs: Any) -> Any:
        if _nesting.inner is None and (given := [*args, *kwargs.values()]):
            with _watcher.guard():
                _watcher.state_loaded(loader, given[0])
        return _within(_DISCARD, None, lambda: original(loader, *args, **kwargs))


class _WatchedIterator:
    """Stands for an iterator that is not torch's."""

    def __init__(self, batches: Any, iteration: Iteration, inner: Inner) -> None:
        self.__dict__.update(_watched=(batches, iteration, inner))

    def __iter__(self) -> "_WatchedIterator":
        return self

    def __next__(self) -> Any:
        batches, iteration, inner = self._watched
        if _nesting.inner is not None:
            return next(batches)
        batch = _step(iteration, inner, batches.__next__)
        indices = attribute(batches, "_last_indices")
        if not indices and inner is not _DISCARD:
            with _watcher.guard():
                indices = inner.indices_of(batch)
        iteration.deliver(batch, indices or None)
        return batch

    def __len__(self) -> int:
        return len(self._watched[0])

    def __bool__(self) -> bool:
        return bool(self._watched[0])

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_watched")[0], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._watched[0], name, value)


def _step(iteration: Iteration, inner: Inner, next_batch: Callable[[], Any]) -> Any:
    try:
        return _within(inner, iteration, next_batch)
    except StopIteration:
        iteration.end()
        raise


def _patch_accelerate(module: Any) -> None:
    """Its loaders read a batch ahead, skip batches, or read on one rank for all. So their output counts."""
    _patch_states(module.DataLoaderAdapter)

    def iterate(original: Any, loader: Any) -> Iterator[Any]:
        if _nesting.inner is not None or (iteration := _watcher.begin(loader)) is None:
            yield from original(loader)
            return
        batches, inner = original(loader), Inner(compares=False)
        dispatched, skip = type(loader) is module.DataLoaderDispatcher, loader.skip_batches
        try:
            while (batch := _within(inner, iteration, lambda: next(batches, inner))) is not inner:
                for _ in range(len(inner) if dispatched else min(skip, len(inner))):
                    inner.oldest()
                iteration.deliver(batch, inner.oldest())
                skip = 0
                if type(loader) is not module.SkipDataLoader and loader.end_of_dataloader:
                    iteration.end()
                yield batch
        finally:
            batches.close()
        iteration.end()

    for kind in (module.DataLoaderShard, module.DataLoaderDispatcher, module.SkipDataLoader):
        around(kind, "__iter__")(iterate)


def _patch_reference(module: Any) -> None:
    _patch_states(module.DataLoader2)
    from_dataset.patch()

    @around(module.DataLoader2, "__iter__")
    def iterate(original: Any, loader: Any) -> Any:
        with _watcher.guard():
            if loader not in _watcher.arguments:
                _watcher.arguments[loader] = from_dataset.follow(loader)
        iterator = _within(_DISCARD, None, lambda: original(loader))
        if _nesting.inner is None:
            iterator.__dict__[_ITERATION] = _watcher.begin(loader)
        return iterator

    @around(module.DataLoader2Iterator, "__next__")
    def next_batch(original: Any, iterator: Any) -> Any:
        if (iteration := iterator.__dict__.get(_ITERATION)) is None or _nesting.inner is not None:
            return from_dataset.split(original(iterator))[0]
        batch, indices = from_dataset.split(_step(iteration, _DISCARD, lambda: original(iterator)))
        iteration.deliver(batch, indices)
        return batch


class _OwnLoader:
    """Watches a loader of the user's own class, which the job has handed to `loaderproof.record`."""

    def __init__(self, id: Any) -> None:
        self._id = id

    def iterate(self, loader: Any, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        batches, iteration = _within(_DISCARD, None, start), _watcher.begin(loader, self._id)
        return batches if iteration is None else _WatchedIterator(batches, iteration, _DISCARD)

    def saved(self, loader: Any, state: Any) -> None:
        with _watcher.guard():
            _watcher.state_saved(loader, state)

    def loaded(self, loader: Any, state: Any) -> None:
        with _watcher.guard():
            _watcher.state_loaded(loader, state)


def _watch_recorded(loader: Any, id: Any) -> Any:
    if torch_loader(loader) is not None or is_dataloader2(loader) or not hasattr(loader, "__weakref__"):
        return loader
    return wrapper.wrap(loader, _OwnLoader(id))


_PATCHES: dict[str, Callable[[Any], None]] = {
    "torch": _patch_torch,
    "accelerate.data_loader": _patch_accelerate,
    "dataloader2": _patch_reference,
    "safetensors.torch": _patch_safetensors,
}
