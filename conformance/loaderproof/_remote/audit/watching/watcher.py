"""The state of `loaderproof watch` in one process: its loaders, their iterations, and its checkpoints."""

import atexit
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
from loaderproof._remote.audit.recording.recorder import (
    EpochRecorder,
    Recorder,
    Settings,
    rank_and_world_size,
)
from loaderproof._remote.audit.watching.batches import first_array, kept_by_cycle
from loaderproof._remote.audit.watching.from_dataset import Arguments
from loaderproof._remote.audit.watching.roles import Role, Roles, given_indices, unwrapped

_MOST_LOADS = 64
_MOST_SAVES_A_STEP = 16
_MOST_FILES = 256
_MORE_FIELD_STEPS = 64
_MOST_SEARCHES = 2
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
        self.arguments: weakref.WeakKeyDictionary[Any, Arguments | None] = weakref.WeakKeyDictionary()
        """Of each DataLoader2, if `from_dataset` built it."""
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self.exiting)

    def _reset(self) -> None:
        self._process = os.urandom(8).hex()  # in a container, each start may have the same pid
        self.roles = Roles(self.folder)
        self.lengths: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        """What `len` last told the job. The watcher never calls a `__len__` that may shuffle or read."""
        self.latest: Iteration | None = None
        self.untrained: dict[Iteration, None] = {}
        """Those that gave a batch since the last backward pass, and are not yet known to be trained on."""
        self.backward_passes = 0
        self._by_grad: list[Iteration] | None = []
        """Those that only `autograd.grad` has followed. None once the job has called `backward`."""
        self.cycled: list[Iteration] = []
        """Those whose batches `itertools.cycle` replays."""
        self.joins: set[int] = set()
        """The contexts of DDP's `Join` that are open."""
        self.latest_of: dict[Role, Iteration] = {}
        self._unrecorded = False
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
            try:
                return Iteration(self, loader, id)
            except Exception as error:
                self.warn(error)
                if self.latest is not None and not self._unrecorded:
                    self._unrecorded = True
                    with contextlib.suppress(Exception):
                        self.latest.recorder.log.write({"unrecorded": _described(error)})
        return None

    def recorder_for(self, role: Role, id: Any) -> Recorder:
        return role.recorder(lambda: self.settings(id))

    def backward_began(self, *, by_grad: bool) -> None:
        """`autograd.grad` trains only in a job with no `backward`. Elsewhere, validation may use it too."""
        if by_grad and self._by_grad is None:
            return
        self.backward_passes += 1
        if self.untrained or self.cycled or (self._by_grad is not None and not by_grad):
            with self.guard():
                self._backward_began(by_grad)

    def _backward_began(self, by_grad: bool) -> None:
        if not by_grad and self._by_grad is not None:
            earlier, self._by_grad = self._by_grad, None
            for each in earlier:
                each.was_only_evaluated()
        untrained, self.untrained = self.untrained, {}
        trained = [each for each in untrained if each.backward_ran()]
        if self._by_grad is not None:
            self._by_grad = [*self._by_grad, *trained][-_MOST_LOADS:]
        self.cycled = [each for each in self.cycled if each.replayed()]

    def join_began(self, join: Any) -> None:
        if getattr(join, "_enable", True):
            self.joins.add(id(join))
            if self.latest is not None:
                self.latest.joined()

    def exiting(self) -> None:
        if not hasattr(sys, "last_value"):  # which an uncaught error sets
            with self.guard():
                for each in self.latest_of.values():
                    each.leave()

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
        arguments = watcher.arguments.get(loader)
        self._traits = arguments.traits(traits_of(loader)) if arguments else traits_of(loader)
        # On several ranks, what a sampler holds may be a shard, and a wrong one.
        if rank_and_world_size()[1] == 1 and (own := given_indices(arguments or loader)) is not None:
            self._traits = replace(self._traits, chosen=self._traits.chosen or len(own) != self._traits.size)
        self._is_grad_enabled = sys.modules["torch"].is_grad_enabled
        self._serial = next(watcher.serials)
        self._role, self._space = watcher.roles.of(loader, self._traits, arguments or loader)
        self._length, self._label = library_length(loader), epoch_label(loader)
        self._epoch: EpochRecorder | None = None
        self._over = self._trained = self._with_gradients = False
        self._first_backward: int | None = None
        self._beside: int | None = None  # the steps of the latest loader at this one's last backward pass
        self._earlier_steps = 0  # of its role
        self._passes_at_first = self._passes_at_last = 0  # the job's backward passes when those batches came
        self._first_array: Callable[[], Any] = lambda: None
        self._replayed = 0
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
        self._watcher.latest, self._passes_at_last = self, self._watcher.backward_passes
        if not self._trained:
            self._watcher.untrained[self] = None
            self._with_gradients = self._is_grad_enabled()
        elif self._first_backward == 1:  # or the loop is behind the loader anyway
            epoch.awaits_backward = self._watcher.backward_passes

    def end(self) -> None:
        if not self._over:
            try:
                (self._epoch or self._open(None, [] if self.indexed else None)).end()
                self._look_for_cycle()
            except Exception as error:
                self._abandon(error)
            self._over = True
            if self._watcher.latest is not self:
                self._watcher.untrained.pop(self, None)

    def leave(self) -> None:
        """The job goes on without it. A rank that hung in its last step would not."""
        unused = self._passes_at_last == self._watcher.backward_passes
        if unused and self.steps and (self._trained or not self._over):
            self._note("left")

    def joined(self) -> None:
        if not self._over:
            self._note("join")

    def _note(self, kind: str, **facts: Any) -> None:
        if self._epoch is not None:
            self.recorder.log.write({kind: self._epoch.number, **facts})

    def _look_for_cycle(self) -> None:
        """The search is slow, but it is made only if the job still holds the first batch."""
        if self.steps > 1 and self._role.searches < _MOST_SEARCHES and self._first_array() is not None:
            self._role.searches += 1
            if kept_by_cycle(self._first_array()):
                self._watcher.cycled.append(self)
                self._note("cycled", steps=0)

    def replayed(self) -> bool:
        """Note about how many steps its cached batches have served. False once they are gone."""
        if self._first_array() is None:
            return False
        passes = max(self._passes_at_last - self._passes_at_first, 1) / (self.steps - 1)
        steps = int((self._watcher.backward_passes - self._passes_at_last) / passes) - 1
        if steps >= max(2 * self._replayed, 1):
            self._replayed = steps
            self._note("cycled", steps=steps)
        return True

    def was_only_evaluated(self) -> None:
        """Unless its last batch belongs to the present step, as with a gradient penalty."""
        if (latest := self._watcher.latest) and self._passes_at_last < latest._passes_at_last:
            self._trained = self._role.trained = False
            self._note("trained", at=None)

    def backward_ran(self) -> bool:
        """A validation batch is followed by a backward pass too, but not at once, and not at every step."""
        latest = self._watcher.latest
        before, self._beside = self._beside, latest._earlier_steps + latest.steps if latest else 0
        again = before is not None and 0 <= self._beside - before <= 1
        self._first_backward = self._first_backward or self.steps
        if self._epoch and self._with_gradients and (again or self._watcher.latest is self):
            self._trained = self._role.trained = True
            self._note("trained", at=self._first_backward)
        return self._trained

    def generators_used(self, worker: int, states: Mapping[str, tuple[int, int]]) -> None:
        """A worker may come here before the iteration has a number, which it gets at its first step."""
        self.recorder.log.write({"worker": worker, "serial": self._serial, "generators": states})

    def _abandon(self, error: Exception) -> None:
        self._over = True
        self._watcher.warn(error)
        with contextlib.suppress(Exception):
            self.recorder.log.write({"gap": _described(error)})

    def _open(self, batch: Any, indices: list[Any] | None) -> EpochRecorder:
        watcher, traits, length = self._watcher, self._traits, self._length
        self.recorder = watcher.recorder_for(self._role, self._id)  # the process group may be younger
        if not self._role.iterations:
            self.recorder.loaded(watcher.loads, "torch")
            self.recorder.loaded(list(watcher.files_read), "file")
        self._role.iterations += 1
        if (earlier := watcher.latest_of.get(self._role)) is not None:
            earlier.leave()
            self._earlier_steps = earlier._earlier_steps + earlier.steps
            if earlier.steps == 1 and not earlier._over:  # the loop may make an iterator for each step
                self._beside = earlier._beside
        watcher.latest_of[self._role] = self
        self._passes_at_first = watcher.backward_passes
        with contextlib.suppress(Exception):  # a batch may be of any class
            self._first_array = first_array(batch)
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
        if watcher.joins:
            self.joined()
        return self._epoch


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:300]
