"""`loaderproof.record`: log what a loader delivers inside the user's own job."""

import os
import sys
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

from loaderproof._adapters.loading import import_named
from loaderproof._remote.audit.identity.ids import Id, Identifier, IdError, describe_id, names_function
from loaderproof._remote.audit.inspection import attribute, epoch_label, length, torch_loader, traits_of
from loaderproof._remote.audit.recording.log import Log

L = TypeVar("L", bound=Iterable[Any])

# Python and runtime protocols look these up on the class.
_FORWARDED = ("__bool__", "__len__", "__getitem__", "__exit__", "state_dict", "load_state_dict", "set_epoch")
# A test may play the ranks and restarts of a job in one process.
_PROCESS = ("RANK", "TORCHELASTIC_RESTART_COUNT")

_logs: dict[tuple[object, ...], Log] = {}
_known: dict[tuple[object, ...], list[tuple[object, Callable[[], object]]]] = {}


def record(loader: L, folder: str | os.PathLike[str], id: Id | None = None, *, name: str | None = None) -> L:
    """Wrap `loader`, so that each rank logs into `folder` which samples it gets, for `loaderproof audit`.

    `id` is a key, an index, a dotted path, or a function from a batch to its ids. With none, samples are
    known by a hash of their content. `name` tells the loaders of one folder apart; by default it is the place
    of this call. The wrapper offers what the loader does, and takes part in no collective.
    """
    if not (hasattr(loader, "__iter__") or hasattr(loader, "__getitem__")):
        raise TypeError(f"record() wraps an iterable of batches, and {type(loader).__name__} is none")
    place = Path(folder).absolute()
    place.mkdir(parents=True, exist_ok=True)
    if name is None:
        caller = sys._getframe(1)
        name = _default_name(loader, place, f"{Path(caller.f_code.co_filename).stem}-{caller.f_lineno}")
    return cast(L, _wrap(loader, _Recorder(place, name, import_named(str(id)) if names_function(id) else id)))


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


class _Recorder:
    def __init__(self, folder: Path, name: str, id: Id | None) -> None:
        self.folder, self.name, self.id = folder, name, id
        self.proven = False
        """A batch has been logged, so the id and the folder are right."""

    def log(self) -> Log:
        """Asked for at each iteration, since the process group may be younger than the loader."""
        dist = sys.modules.get("torch.distributed")
        if dist is not None and dist.is_available() and dist.is_initialized():
            place = dist.get_rank(), dist.get_world_size()
        else:
            rank = int(os.environ.get("RANK") or 0)
            place = rank, max(int(os.environ.get("WORLD_SIZE") or 1), rank + 1)
        key = self.folder, self.name, place, os.getpid(), *map(os.environ.get, _PROCESS)
        if key not in _logs or not _logs[key].path.exists():
            _logs[key] = Log(self.folder, self.name, *place, describe_id(self.id))
        return _logs[key]


class _RecordedIterator:
    """The loader's iterator. It is logged from its first step, by when a framework has set the epoch."""

    def __init__(self, loader: Any, batches: Iterator[Any], recorder: _Recorder) -> None:
        self._loader, self._batches, self._recorder = loader, batches, recorder
        self._length = length(loader)
        self._log: Log | None = None
        self._over = False

    def __iter__(self) -> "_RecordedIterator":
        return self

    def __next__(self) -> Any:
        try:
            batch = next(self._batches)
        except StopIteration:
            self._note(None, last=True)
            raise
        except BaseException:
            self._over = True  # a generator that has raised would seem to end
            raise
        self._note(batch, last=False)
        return batch

    def _note(self, batch: Any, last: bool) -> None:
        if self._over:
            return
        try:
            if self._log is None:
                traits = traits_of(self._loader)
                self._identify, self._log = Identifier(self._recorder.id, traits), self._recorder.log()
                self._number = self._log.begin(traits, self._length, epoch_label(self._loader))
            if last:
                self._over = True
                self._log.end(self._number)
            else:
                self._log.batch(self._number, self._identify(batch))
                self._recorder.proven = True
        except (IdError, OSError) as error:
            self._over = True
            if not self._recorder.proven:
                raise
            # A full disk is no reason to end a job that has run for days.
            warnings.warn(f"loaderproof does not record the rest of this epoch: {error}", stacklevel=3)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_batches"), name)


def _wrap(loader: Any, recorder: _Recorder) -> Any:
    members: dict[str, Any] = {"__reduce_ex__": lambda self, protocol: (_wrap, (loader, recorder))}
    if torch_loader(loader) is loader:
        # Frameworks shard only a DataLoader. Lightning builds another of the same class, which records too.
        base = type(loader)
        members["__iter__"] = lambda self: _RecordedIterator(self, base.__iter__(self), recorder)
        twin: Any = object.__new__(type(base.__name__, (base,), members))
        object.__setattr__(twin, "__dict__", loader.__dict__)
        return twin

    def forward(name: str) -> Callable[..., Any]:
        return lambda self, *args, **kwargs: getattr(loader, name)(*args, **kwargs)

    def enter(self: object) -> object:
        loader.__enter__()
        return self

    current: list[_RecordedIterator] = []

    def iterate(self: object) -> _RecordedIterator:
        if not isinstance(loader, Iterator):
            return _RecordedIterator(loader, iter(loader), recorder)
        # A generator goes on with the same epoch; an iterator of the user's may start again.
        if not current or current[0]._over or not isinstance(loader, Generator):
            current[:] = [_RecordedIterator(loader, iter(loader), recorder)]
        return current[0]

    members |= {name: forward(name) for name in _FORWARDED if hasattr(type(loader), name)}
    members |= {
        "__iter__": iterate,
        "__getattr__": lambda self, name: getattr(loader, name),
        "__setattr__": lambda self, name, value: setattr(loader, name, value),
    }
    if hasattr(loader, "__enter__"):
        members["__enter__"] = enter
    if isinstance(loader, Iterator):
        members["__next__"] = lambda self: next(current[0] if current else iterate(self))
    return type(f"Recorded{type(loader).__name__}", (), members)()
