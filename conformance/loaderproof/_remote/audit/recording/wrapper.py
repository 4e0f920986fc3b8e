"""`loaderproof.record`: log what a loader delivers inside the user's own job."""

import contextlib
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from loaderproof._adapters.loading import import_named
from loaderproof._remote.audit.identity.ids import Id, IdError, names_function
from loaderproof._remote.audit.identity.states import state_digest
from loaderproof._remote.audit.inspection import attribute, epoch_label, length, torch_loader, traits_of
from loaderproof._remote.audit.recording.callers import loop_epoch
from loaderproof._remote.audit.recording.recorder import (
    EpochRecorder,
    Recorder,
    Settings,
    rank_and_world_size,
)

L = TypeVar("L", bound=Iterable[Any])

# Python and runtime protocols look these up on the class.
_FORWARDED = ("__bool__", "__len__", "__getitem__", "__exit__", "set_epoch")
# A test may play the ranks and restarts of a job in one process.
_PROCESS = ("RANK", "TORCHELASTIC_RESTART_COUNT")

observers: list[Callable[[Any, Id | None], Any]] = []
"""Under `loaderproof watch`, what wraps a recorded loader once more."""
_recorders: dict[tuple[object, ...], Recorder] = {}
_known: dict[tuple[object, ...], list[tuple[object, Callable[[], object]]]] = {}


def record(
    loader: L,
    folder: str | os.PathLike[str],
    id: Id | None = None,
    *,
    name: str | None = None,
    tokens: str | None = None,
) -> L:
    """Wrap `loader`, so that each rank logs into `folder` which samples it gets, for `loaderproof audit`.

    `id` is a key, an index, a dotted path, or a function from a batch to its ids. With none, samples are
    known by a hash of their content. `name` tells the loaders of one folder apart; by default it is the place
    of this call. `tokens` is the key of packed text, whose rows have no identity.

    The wrapper offers what the loader does, and takes part in no collective.
    """
    if not (hasattr(loader, "__iter__") or hasattr(loader, "__getitem__")):
        raise TypeError(f"record() wraps an iterable of batches, and {type(loader).__name__} is none")
    place = Path(folder).absolute()
    place.mkdir(parents=True, exist_ok=True)
    if name is None:
        caller = sys._getframe(1)
        name = _default_name(loader, place, f"{Path(caller.f_code.co_filename).stem}-{caller.f_lineno}")
    id = import_named(str(id)) if names_function(id) else id
    for observe in observers:
        loader = observe(loader, id)
    return cast(L, wrap(loader, _Recording(place, name, Settings(id=id, tokens=tokens, field_steps=0))))


def _default_name(loader: object, folder: Path, site: str) -> str:
    """One name for a loader that is wrapped or built anew for each epoch, and another for a second loader."""
    dataset = attribute(loader, "dataset")
    source = loader if dataset is None else dataset
    kind = type(source), attribute(source, "__qualname__"), length(loader), traits_of(loader).order
    try:
        reference: Callable[[], object] = weakref.ref(source)
    except TypeError:
        reference = lambda: source  # noqa: E731
    known = _known.setdefault((folder, site, *map(os.environ.get, _PROCESS)), [])
    same = [at for at, (other, held) in enumerate(known) if other == kind and held() is source]
    gone = [at for at, (other, held) in enumerate(known) if other == kind and held() is None]
    at = [*same, *gone, len(known)][0]
    known[at : at + 1] = [(kind, reference)]
    return f"{site}-{at + 1}" if at else site


class Observer(Protocol):
    def iterate(self, loader: Any, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """`start` gives the loader's own iterator."""

    def saved(self, loader: Any, state: Any) -> None: ...

    def loaded(self, loader: Any, state: Any) -> None: ...


class _Recording:
    def __init__(self, folder: Path, name: str, settings: Settings) -> None:
        self.folder, self.name, self.settings = folder, name, settings
        self.proven = False
        """A batch has been logged, so the id and the folder are right."""
        self.loads: list[int] = []

    def _key(self) -> tuple[object, ...]:
        return self.folder, self.name, rank_and_world_size(), os.getpid(), *map(os.environ.get, _PROCESS)

    def recorder(self) -> Recorder:
        """Asked for at each iteration, since the process group may be younger than the loader."""
        if (key := self._key()) not in _recorders or not _recorders[key].log.path.exists():
            _recorders[key] = Recorder(self.folder, self.name, self.settings)
        _recorders[key].loaded(self.loads, "loader")
        self.loads = []
        return _recorders[key]

    def iterate(self, loader: Any, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        return _RecordedIterator(loader, start(), self)

    def saved(self, loader: Any, state: Any) -> None:
        if (recorder := _recorders.get(self._key())) is not None:
            with contextlib.suppress(OSError):
                recorder.saved(state_digest(state), "loader")

    def loaded(self, loader: Any, state: Any) -> None:
        self.loads.append(state_digest(state))


class _RecordedIterator:
    def __init__(self, loader: Any, batches: Iterator[Any], recording: _Recording) -> None:
        self._loader, self._batches, self._recording = loader, batches, recording
        self._length = length(loader)
        self._epoch: EpochRecorder | None = None
        self.over = False

    def __iter__(self) -> "_RecordedIterator":
        return self

    def __next__(self) -> Any:
        try:
            batch = next(self._batches)
        except StopIteration:
            self._note(None, last=True)
            raise
        except BaseException:
            self.over = True  # a generator that has raised would seem to end
            raise
        self._note(batch, last=False)
        return batch

    def _note(self, batch: Any, last: bool) -> None:
        if self.over:
            return
        try:
            if self._epoch is None:
                facts = {"len": self._length, "epoch": epoch_label(self._loader), "loop": loop_epoch()}
                self._epoch = EpochRecorder(self._recording.recorder(), traits_of(self._loader), facts)
            if last:
                self.over = True
                self._epoch.end()
            else:
                self._epoch.step(batch)
                self._recording.proven = True
        except (IdError, OSError) as error:
            self.over = True
            if not self._recording.proven:
                raise
            # A full disk is no reason to end a job that has run for days.
            warnings.warn(f"loaderproof does not record the rest of this epoch: {error}", stacklevel=3)
            with contextlib.suppress(OSError):
                self._recording.recorder().log.write({"gap": str(error)[:300]})

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_batches"), name)


def wrap(loader: Any, observer: Observer) -> Any:
    """An object that offers what `loader` does, and tells `observer` of its iterations and states."""
    members: dict[str, Any] = {"__reduce_ex__": lambda self, protocol: (wrap, (loader, observer))}
    base = type(loader)
    if torch_loader(loader) is loader:
        # Frameworks shard only a DataLoader. Lightning builds another of the same class, which records too.
        members["__iter__"] = lambda self: observer.iterate(self, lambda: base.__iter__(self))
        members |= _state_methods(base, observer, lambda self: self)
        twin: Any = object.__new__(type(base.__name__, (base,), members))
        object.__setattr__(twin, "__dict__", loader.__dict__)
        return twin

    def forward(name: str) -> Callable[..., Any]:
        return lambda self, *args, **kwargs: getattr(loader, name)(*args, **kwargs)

    def enter(self: object) -> object:
        loader.__enter__()
        return self

    current: list[Iterator[Any]] = []

    def iterate(self: object) -> Iterator[Any]:
        if not isinstance(loader, Iterator):
            return observer.iterate(loader, lambda: iter(loader))
        # A generator goes on with the same epoch; an iterator of the user's may start again.
        if not current or getattr(current[0], "over", False) or not isinstance(loader, Generator):
            current[:] = [observer.iterate(loader, lambda: iter(loader))]
        return current[0]

    members |= {name: forward(name) for name in _FORWARDED if hasattr(base, name)}
    members |= _state_methods(base, observer, lambda self: loader)
    members |= {
        "__iter__": iterate,
        "__getattr__": lambda self, name: getattr(loader, name),
        "__setattr__": lambda self, name, value: setattr(loader, name, value),
    }
    if hasattr(loader, "__enter__"):
        members["__enter__"] = enter
    if isinstance(loader, Iterator):
        members["__next__"] = lambda self: next(current[0] if current else iterate(self))
    return type(f"Recorded{base.__name__}", (), members)()


def _state_methods(base: Any, observer: Observer, owner: Callable[[Any], Any]) -> dict[str, Any]:
    def state_dict(self: Any, *args: Any, **kwargs: Any) -> Any:
        state = base.state_dict(owner(self), *args, **kwargs)
        observer.saved(owner(self), state)
        return state

    def load_state_dict(self: Any, *args: Any, **kwargs: Any) -> Any:
        for state in [*args, *kwargs.values()][:1]:
            observer.loaded(owner(self), state)
        return base.load_state_dict(owner(self), *args, **kwargs)

    return {each.__name__: each for each in (state_dict, load_state_dict) if hasattr(base, each.__name__)}
