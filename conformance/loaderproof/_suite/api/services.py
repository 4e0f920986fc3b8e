"""Reading services of a user's own, alone and in sequence."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from torch.utils.data.graph_settings import apply_sharding

from loaderproof._suite.api.context import Context, Recorder, read, read_epochs, take
from loaderproof._suite.api.parts import Append, Marking, Position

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
        self.counter = Position(datapipe, 0)
        return self.counter

    def checkpoint(self) -> bytes:
        return f"{self.name} at {self.counter.position}".encode()

    def restore(self, datapipe: Any, serialized_state: bytes) -> Any:
        self.log(f"restore({serialized_state.decode()})")
        # Of two in sequence the first skips, so that the second must not.
        self.counter = Position(datapipe, int(serialized_state.split()[-1]) if self.name == "a" else 0)
        return self.counter


@cache
def _subclass(behaviour: type, interface: type) -> type:
    made = type(f"{behaviour.__name__}Service", (behaviour, interface), {"__module__": __name__})
    globals()[made.__name__] = made  # where pickle will look for it
    return made


def _service(context: Context, behaviour: type, *arguments: Any) -> Any:
    interface = f"{'Checkpointable' if behaviour is Resuming else ''}ReadingServiceInterface"
    return _subclass(behaviour, context.api(interface))(*arguments)


def hooks(context: Context) -> None:
    loader = context.loader(context.numbers(), _service(context, Logging))
    context.see("built", _calls(), "the hooks called by the constructor")
    for epoch in ("first", "second", "third"):
        iterator = iter(loader)
        items = take(iterator, 2)
        context.see(f"{epoch}_start", _calls(), f"the hooks called up to the middle of the {epoch} epoch")
        context.see(f"{epoch}_items", items + take(iterator), f"the {epoch} epoch")
        context.see(f"{epoch}_end", _calls(), f"the hooks called in the rest of the {epoch} epoch")
    take(iter(loader), 2)
    _calls()
    loader.shutdown()
    context.see("shutdown", _calls(), "the hooks called by a shutdown in mid-epoch")
    loader.shutdown()
    context.see("second_shutdown", _calls(), "the hooks called by a second shutdown")
    with context.loader(context.numbers(), _service(context, Logging, "", Marking("reset"))) as entered:
        context.see(
            "reset_items", take(iter(entered), 2), "the items when initialize_iteration returns a function"
        )
        _calls()
    context.see("after_with", _calls(), "the hooks called on leaving `with`")


def editing_service(context: Context) -> None:
    pipe, service = context.numbers().sharding_filter(), _service(context, Halving)
    context.see(
        "halved", read(context.loader(pipe, service)), "the items under a service that keeps every second one"
    )
    context.see("caller", read(pipe), "the items of the caller's graph")
    context.see(
        "initialized", hasattr(service, "initialized"), "whether the caller's service was initialized"
    )


def sequence(context: Context) -> None:
    members = [_service(context, Logging, name, Marking(f"from {name}")) for name in "abc"]
    loader = context.loader(context.numbers(), context.api("SequentialReadingService")(*members))
    context.see("first_items", read(loader), "the first epoch")
    context.see("first_hooks", _calls(), "the hooks called in the first epoch")
    take(iter(loader), 2)
    context.see("second_start", _calls(), "the hooks called at the start of the second epoch")
    loader.shutdown()
    context.see("shutdown", _calls(), "the hooks called by a shutdown in mid-epoch")


@dataclass(frozen=True)
class _Reporting:
    see: Recorder

    def __call__(self, datapipe: Any) -> Any:
        self.see("iter_reset_fn", None)
        return datapipe


def reset_in_workers(context: Context) -> None:
    first = _service(context, Logging, "a", _Reporting(context.see))
    service = context.api("SequentialReadingService")(first, context.worker_service())
    context.see(
        "epochs", read_epochs(context.loader(context.numbers().sharding_filter(), service)), "the epochs"
    )


def checkpoint(context: Context) -> None:
    def service() -> Any:
        if context.scenario.graph == "plain":
            return _service(context, Resuming, "a")
        return context.api("SequentialReadingService")(*(_service(context, Resuming, name) for name in "ab"))

    saved = context.loader(context.numbers(), service())
    take(iter(saved), 5)
    state = pickle.dumps(saved.state_dict())
    loaded = context.loader(context.numbers(), service())
    loaded.load_state_dict(pickle.loads(state))
    built = context.keep(context.api("DataLoader2").from_state(pickle.loads(state), service()))
    starts = ("initialize", "restore")
    for way, loader in {"load_state_dict": loaded, "from_state": built}.items():
        _calls()
        context.see(f"{way}_epochs", read_epochs(loader), f"the epochs after {way}")
        calls = [call for call in _calls() if call.partition("(")[0].endswith(starts)]
        context.see(f"{way}_hooks", calls, f"the hooks that started the service after {way}")
