"""The state of `loaderproof watch` in one process: its loaders, their iterations, and its checkpoints."""

import contextlib
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from loaderproof._adapters.loading import import_named
from loaderproof._remote.audit.identity.ids import names_function
from loaderproof._remote.audit.identity.states import state_digest
from loaderproof._remote.audit.identity.values import digest
from loaderproof._remote.audit.inspection import epoch_label, library_length, traits_of
from loaderproof._remote.audit.recording.callers import loop_epoch, may_read_ahead
from loaderproof._remote.audit.recording.recorder import EpochRecorder, Recorder, Settings
from loaderproof._remote.audit.watching.roles import Role, Roles, unwrapped

_MOST_LOADS = 64
_MOST_SAVES_A_STEP = 16
_MOST_FILES = 256
_MORE_FIELD_STEPS = 64
_CODE = (".py", ".pyc", ".so")


class Watcher:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given, self.folder = given, Path(given["folder"])
        self._warned: set[str] = set()
        self.serials = itertools.count()
        self._not_checkpoints = (f"{self.folder}/", f"{sys.prefix}/lib", "/dev/", "/proc/", "/sys/")
        self._reset()
        self.loads: list[int] = []
        self.files_read: dict[int, None] = {}
        """Before the first batch. A forked rank inherits these and the `loads`."""
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._process = os.urandom(8).hex()  # in a container, each start may have the same pid
        self.roles = Roles(self.folder)
        self.lengths: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        """What `len` last told the job. The watcher never calls a `__len__` that may shuffle or read."""
        self.latest: Iteration | None = None
        self.untrained: dict[Iteration, None] = {}
        """Those that gave a batch since the last backward pass, and are not yet known to be trained on."""
        self.backward_passes = 0
        self._saves: tuple[object, int] = (None, 0)

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """Nothing that goes wrong in the recorder reaches the job."""
        try:
            yield
        except Exception as error:
            self.warn(error)

    def warn(self, error: Exception) -> None:
        # Not through `warnings`, which the job may have turned into errors.
        if (kind := type(error).__name__) not in self._warned:
            self._warned.add(kind)
            with contextlib.suppress(Exception):
                found = f"part of this job is not recorded ({kind}: {error}). Training goes on."
                print(f"loaderproof: warning: {found}", file=sys.stderr)

    def settings(self, id: Any = None) -> Settings:
        id, options = self._given["id"] or id, self._given["options"]
        more: dict[str, Any] = {}
        if options.get("replicas", 1) > 1 or options.get("with_replacement"):
            more = {"field_steps": _MORE_FIELD_STEPS, "field_samples": 4096}
        header = {"watched": True, "process": self._process, "options": options}
        id = import_named(id) if names_function(id) else id
        return Settings(id=id, tokens=options.get("tokens"), guess=True, header=header, **more)

    def begin(self, loader: Any, id: Any = None) -> "Iteration | None":
        """None in a loader's worker, whose own loaders feed the one that is watched."""
        if sys.modules["torch.utils.data"].get_worker_info() is None:
            with self.guard():
                return Iteration(self, loader, id)
        return None

    def recorder_for(self, role: Role, id: Any) -> Recorder:
        return role.recorder(lambda: self.settings(id))

    def backward_ran(self) -> None:
        for each in list(self.untrained):
            each.backward_ran()
        self.untrained.clear()

    def state_saved(self, loader: Any, state: Any) -> None:
        if (role := self.roles.known(loader)) is not None and role.open is not None:
            role.open.saved(state_digest(state), "loader")

    def state_loaded(self, loader: Any, state: Any) -> None:
        self.roles.loaded.setdefault(unwrapped(loader), []).append(state_digest(state))

    def checkpoint_saved(self, checkpoint: Any) -> None:
        self._saved(lambda: state_digest(checkpoint), "torch")

    def file_opened(self, path: str, mode: str) -> None:
        written = "w" in mode or "x" in mode
        if not written and (self.latest is not None or "r" not in mode):
            return
        if path.endswith(_CODE) or (path := os.path.abspath(path)).startswith(self._not_checkpoints):
            return
        name = digest(os.fsencode(path))
        if written:
            self._saved(lambda: name, "file")
        else:
            self.files_read[name] = None
            if len(self.files_read) > _MOST_FILES:
                del self.files_read[next(iter(self.files_read))]

    def _saved(self, describe: Callable[[], int], by: str) -> None:
        """A thread that saves in the background does so at no known step."""
        if self.latest is None or threading.current_thread() is not threading.main_thread():
            return
        now = self.latest, self.latest.steps, by
        self._saves = now, self._saves[1] + 1 if self._saves[0] == now else 1
        if self._saves[1] <= _MOST_SAVES_A_STEP:
            described = describe()
            for role in self.roles:
                if role.open is not None:
                    role.open.saved(described, by, self.backward_passes)

    def checkpoint_loaded(self, checkpoint: Any) -> None:
        self.loads = [*self.loads[1 - _MOST_LOADS :], state_digest(checkpoint)]


class Iteration:
    """One iteration of one loader. It holds the loader weakly, or workers would outlive their time."""

    def __init__(self, watcher: Watcher, loader: Any, id: Any) -> None:
        self._watcher, self._id, self._loader = watcher, id, weakref.ref(loader)
        self._traits = traits_of(loader)
        self._is_grad_enabled = sys.modules["torch"].is_grad_enabled
        self._serial = next(watcher.serials)
        self._role, self._space = watcher.roles.of(loader, self._traits)
        self._length, self._label = library_length(loader), epoch_label(loader)
        self._epoch: EpochRecorder | None = None
        self._over = self._trained = self._with_gradients = False
        self._first_backward: int | None = None
        self._beside: int | None = None  # the steps of the latest loader at this one's last backward pass
        self.recorder = watcher.recorder_for(self._role, id)
        self.indexed = self._traits.indexed

    @property
    def steps(self) -> int:
        return self._epoch.steps if self._epoch else 0

    def deliver(self, batch: Any, indices: list[Any] | None = None) -> None:
        if self._over:
            return
        try:
            (epoch := self._epoch or self._open(batch, indices)).step(batch, indices)
        except Exception as error:
            self._abandon(error)
            return
        self._watcher.latest = self
        if not self._trained:
            self._watcher.untrained[self] = None
            self._with_gradients = self._is_grad_enabled()
        elif self._first_backward == 1:  # or the loop is behind the loader anyway
            epoch.awaits_backward = self._watcher.backward_passes

    def end(self) -> None:
        if not self._over:
            try:
                (self._epoch or self._open(None, [] if self.indexed else None)).end()
            except Exception as error:
                self._abandon(error)
            self._over = True
            if self._watcher.latest is not self:
                self._watcher.untrained.pop(self, None)

    def backward_ran(self) -> None:
        """A validation batch is followed by a backward pass too, but not at once, and not at every step."""
        latest = self._watcher.latest
        before, self._beside = self._beside, latest.steps if latest else 0
        again = before is not None and 0 <= self._beside - before <= 1
        self._first_backward = self._first_backward or self.steps
        if self._epoch and self._with_gradients and (again or self._watcher.latest is self):
            self._trained = True
            self.recorder.log.write({"trained": self._epoch.number, "at": self._first_backward})

    def generators_used(self, worker: int, states: Mapping[str, tuple[int, int]]) -> None:
        """A worker may come here before the iteration has a number, which it gets at its first step."""
        self.recorder.log.write({"worker": worker, "serial": self._serial, "generators": states})

    def _abandon(self, error: Exception) -> None:
        self._over = True
        self._watcher.warn(error)
        with contextlib.suppress(Exception):
            self.recorder.log.write({"gap": f"{type(error).__name__}: {error}"[:300]})

    def _open(self, batch: Any, indices: list[Any] | None) -> EpochRecorder:
        watcher, traits, length = self._watcher, self._traits, self._length
        self.recorder = watcher.recorder_for(self._role, self._id)  # the process group may be younger
        if not self._role.iterations:
            self.recorder.loaded(watcher.loads, "torch")
            self.recorder.loaded(list(watcher.files_read), "file")
        self._role.iterations += 1
        if (loader := self._loader()) is not None:
            self._label, inner = epoch_label(loader), unwrapped(loader)
            self.recorder.loaded(watcher.roles.loaded.pop(inner, []), "loader")
            if length is None and (inner is loader or indices is not None):
                length = watcher.lengths.get(inner)
        # The length of a user's sampler may have changed since the job asked for it.
        unsure = self._length is None and (length is None or traits.indexed)
        traits = replace(traits, len_unsure=unsure, reads_ahead=may_read_ahead())
        facts = {"len": length, "epoch": self._label, "loop": loop_epoch(), "serial": self._serial}
        by_index = indices is not None and self._space is not None
        self._epoch = EpochRecorder(self.recorder, traits, facts, self._space, batch, by_index)
        return self._epoch
