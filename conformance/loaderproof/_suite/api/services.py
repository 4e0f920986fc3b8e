"""Reading services of a user's own, alone and in sequence."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from torch.utils.data.graph_settings import apply_sharding

from loaderproof._suite.api.parts import Append, Bookmark, Marking
from loaderproof._suite.api.trial import Trial, Witness, read, read_epochs, take

__all__ = ["checkpoint", "editing_service", "hooks", "reset_in_workers", "sequence"]

# A loader copies its service, so the copies report to their process.
_CALLS: list[str] = []


def _calls() -> list[str]:
    calls = _CALLS.copy()
    _CALLS.clear()
    return calls


class Logging:
    def __init__(self, name: str = "", reset_fn: Callable[[Any], Any] | None = None) -> None:
        self.name, self.reset_fn, self.initialized = name, reset_fn, False

    def log(self, hook: str) -> None:
        _CALLS.append(f"{self.name}.{hook}" if self.name else hook)

    def initialize(self, datapipe: Any) -> Any:
        self.log("initialize")
        self.initialized = True
        return datapipe.map(Append(self.name or "service"))

    def initialize_iteration(self, seed_generator: Any, iter_reset_fn: Any = None) -> Any:
        seed_generator.generate_shared_seed()
        self.log(f"initialize_iteration({getattr(iter_reset_fn, 'mark', '')})")
        return self.reset_fn

    def finalize_iteration(self) -> None:
        self.log("finalize_iteration")

    def finalize(self) -> None:
        if self.initialized:  # collecting the caller's unused original may call this too
            self.log("finalize")


class Halving:
    def initialize(self, datapipe: Any) -> Any:
        self.initialized = True
        return apply_sharding(datapipe, 2, 0)


class Resuming(Logging):
    def initialize(self, datapipe: Any) -> Any:
        self.log("initialize")
        self.bookmark = Bookmark(datapipe, 0)
        return self.bookmark

    def checkpoint(self) -> bytes:
        return f"{self.name} at {self.bookmark.position}".encode()

    def restore(self, datapipe: Any, serialized_state: bytes) -> Any:
        self.log(f"restore({serialized_state.decode()})")
        # Of two in sequence the first skips, so that the second must not.
        self.bookmark = Bookmark(datapipe, int(serialized_state.split()[-1]) if self.name == "a" else 0)
        return self.bookmark


@cache
def _subclass(behaviour: type, interface: type) -> type:
    made = type(f"{behaviour.__name__}Service", (behaviour, interface), {"__module__": __name__})
    globals()[made.__name__] = made  # where pickle will look for it
    return made


def _service(trial: Trial, behaviour: type, *arguments: Any) -> Any:
    interface = f"{'Checkpointable' if behaviour is Resuming else ''}ReadingServiceInterface"
    return _subclass(behaviour, trial.api(interface))(*arguments)


def hooks(trial: Trial) -> None:
    loader = trial.loader(trial.numbers(), _service(trial, Logging))
    trial.see("the hooks called by the constructor", _calls())
    for epoch in ("first", "second", "third"):
        iterator = iter(loader)
        items = take(iterator, 2)
        trial.see(f"the hooks called up to the middle of the {epoch} epoch", _calls())
        trial.see(f"the {epoch} epoch", items + take(iterator))
        trial.see(f"the hooks called in the rest of the {epoch} epoch", _calls())
    take(iter(loader), 2)
    _calls()
    loader.shutdown()
    trial.see("the hooks called by a shutdown in mid-epoch", _calls())
    loader.shutdown()
    trial.see("the hooks called by a second shutdown", _calls())
    with trial.loader(trial.numbers(), _service(trial, Logging, "", Marking("reset"))) as entered:
        trial.see("the items when initialize_iteration returns a function", take(iter(entered), 2))
        _calls()
    trial.see("the hooks called on leaving `with`", _calls())


def editing_service(trial: Trial) -> None:
    pipe, service = trial.numbers().sharding_filter(), _service(trial, Halving)
    trial.see("the items under a service that keeps every second one", read(trial.loader(pipe, service)))
    trial.see("the items of the caller's graph", read(pipe))
    trial.see("whether the caller's service was initialized", hasattr(service, "initialized"))


def sequence(trial: Trial) -> None:
    members = [_service(trial, Logging, name, Marking(f"from {name}")) for name in "abc"]
    loader = trial.loader(trial.numbers(), trial.api("SequentialReadingService")(*members))
    trial.see("the first epoch", read(loader))
    trial.see("the hooks called in the first epoch", _calls())
    take(iter(loader), 2)
    trial.see("the hooks called at the start of the second epoch", _calls())
    loader.shutdown()
    trial.see("the hooks called by a shutdown in mid-epoch", _calls())


@dataclass(frozen=True)
class _Reporting:
    see: Witness

    def __call__(self, datapipe: Any) -> Any:
        self.see("iter_reset_fn", None)
        return datapipe


def reset_in_workers(trial: Trial) -> None:
    first = _service(trial, Logging, "a", _Reporting(trial.see))
    service = trial.api("SequentialReadingService")(first, trial.worker_service())
    trial.see("the epochs", read_epochs(trial.loader(trial.numbers().sharding_filter(), service)))


def checkpoint(trial: Trial) -> None:
    def service() -> Any:
        if trial.scenario.graph == "plain":
            return _service(trial, Resuming, "a")
        return trial.api("SequentialReadingService")(*(_service(trial, Resuming, name) for name in "ab"))

    saved = trial.loader(trial.numbers(), service())
    take(iter(saved), 5)
    state = pickle.dumps(saved.state_dict())
    loaded = trial.loader(trial.numbers(), service())
    loaded.load_state_dict(pickle.loads(state))
    built = trial.keep(trial.api("DataLoader2").from_state(pickle.loads(state), service()))
    starts = ("initialize", "restore")
    for way, loader in {"load_state_dict": loaded, "from_state": built}.items():
        _calls()
        trial.see(f"the epochs after {way}", read_epochs(loader))
        calls = [call for call in _calls() if call.partition("(")[0].endswith(starts)]
        trial.see(f"the hooks that started the service after {way}", calls)
