"""Transforms and sources that really fail. Each records a `Fired` event first."""

import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from loaderproof._history import events
from loaderproof._probes.samples import Samples, Stamp
from loaderproof._probes.touches import count_touches, touch


class CorruptSample(ValueError):
    pass


class FetchFailed(Exception):
    """Like an HTTP error: neither its message nor its `args` can construct it again."""

    def __init__(self, url: str, status: int, *, reason: str) -> None:
        super().__init__(f"{reason} ({status} from {url})")


class HandleLost(Exception):
    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.handle = threading.Lock()


def _local_error(message: str) -> Exception:
    class LocalError(Exception):
        pass

    return LocalError(message)


ERRORS: dict[str, Callable[[str], BaseException]] = {
    "error": CorruptSample,
    "long-error": lambda message: CorruptSample(f"{message}\n{'x' * 200_000}"),  # more than a pipe holds
    "awkward-error": lambda message: FetchFailed("store/shard", 503, reason=message),
    # Loaders catch these for reasons of their own.
    "index-error": IndexError,
    "eof-error": EOFError,
    "timeout-error": TimeoutError,
    "broken-pipe": BrokenPipeError,
    "queue-empty": queue.Empty,
    "stop-iteration": StopIteration,
    "unpicklable-error": HandleLost,
    "local-error": _local_error,
}
DEATHS: dict[str, Callable[[], object]] = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exit-0": lambda: os._exit(0),
    "exit-1": lambda: os._exit(1),
    "system-exit": lambda: sys.exit(0),
}


def complaint(sample_id: int) -> str:
    return f"sample {sample_id} is corrupt"


def decode_sample(error: BaseException) -> NoReturn:
    """The frame to look for in a traceback. Its source shows neither the type nor the message."""
    raise error


class Unloadable:
    """Pickles, but does not load."""

    def __reduce__(self) -> tuple[Any, ...]:
        return int, ("no number",)


ODDITIES: dict[str, Callable[[], object]] = {"unpicklable": threading.Lock, "unloadable": Unloadable}


@dataclass(frozen=True, kw_only=True)
class Fault:
    """Strikes one sample every time, after sparing it a number of times."""

    kind: str
    at: int
    spared: int
    folder: Path
    rank: int
    consumer: int = field(default_factory=os.getpid)

    def strike(self, sample_id: int) -> dict[str, Any]:
        """Fail, or give what is to be added to the sample."""
        if sample_id != self.at or (self.kind in DEATHS and os.getpid() == self.consumer):
            return {}
        visits = self.folder / "visits"
        touch(visits, sample_id)
        if count_touches(visits) <= self.spared:
            return {}
        self.announce()
        if self.kind in ERRORS:
            decode_sample(ERRORS[self.kind](complaint(sample_id)))
        if self.kind in ODDITIES:
            return {"oddity": ODDITIES[self.kind]()}
        if self.kind in DEATHS:
            DEATHS[self.kind]()
        else:
            self._stall()
        return {}

    def announce(self) -> None:
        events.append(self.folder, events.Fired(), self.rank)

    def _stall(self) -> None:
        if os.getpid() != self.consumer:
            time.sleep(3600)
        # No loader can stop a thread, so one is let go when the consumer has stopped waiting for it.
        while not (self.folder / "relent").exists():
            time.sleep(0.1)


@dataclass(frozen=True, kw_only=True)
class Sabotage(Stamp):
    fault: Fault | None = None
    kilobytes: int = 0
    """The size of a tensor that each sample carries."""
    with_bytes: bool = False
    """And as many plain bytes, which fill a pipe where a tensor goes through shared memory."""

    def __call__(self, sample: Any) -> dict[str, Any]:
        stamped = super().__call__(sample)
        if self.kilobytes:
            import torch

            stamped["ballast"] = torch.ones(self.kilobytes * 1024, dtype=torch.uint8)
            stamped |= {"bytes": bytes(self.kilobytes * 1024)} if self.with_bytes else {}
        return stamped | self.fault.strike(stamped["id"]) if self.fault else stamped


@dataclass(frozen=True, kw_only=True)
class SabotagedSamples(Samples):
    fault: Fault

    def __getitem__(self, index: int) -> dict[str, Any]:
        self.fault.strike(index)
        return super().__getitem__(index)


@dataclass(frozen=True)
class Unimportable:
    """Fails to load in any other process, as a class that was defined in a notebook does."""

    fault: Fault

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_unimportable, (self.fault,)


def _load_unimportable(fault: Fault) -> Unimportable:
    if os.getpid() != fault.consumer:
        fault.announce()
        raise ModuleNotFoundError("No module named 'notebook_cell'")
    return Unimportable(fault)


@dataclass(frozen=True, kw_only=True)
class Laden(Stamp):
    """Carries objects to wherever the transform is sent."""

    cargo: tuple[object, ...]
