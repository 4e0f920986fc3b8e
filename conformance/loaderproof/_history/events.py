"""What the processes of a run record. A scenario may define further events beside itself."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, dataclass_transform

LOG = "events.jsonl"
_KINDS: dict[str, type["Event"]] = {}


@dataclass_transform(frozen_default=True)
@dataclass(frozen=True, kw_only=True)
class Event:
    """A subclass is a frozen dataclass of values that JSON can hold. `append` fills in these three."""

    rank: int = -1
    pid: int = 0
    time: float = 0.0

    def __init_subclass__(cls) -> None:
        _KINDS[f"{cls.__module__}.{cls.__name__}"] = dataclass(frozen=True)(cls)


def append(folder: Path, event: Event, rank: int = -1) -> None:
    """One write of one line, so that processes do not mix theirs and a kill loses nothing."""
    kind = f"{type(event).__module__}.{type(event).__name__}"
    values = vars(event) | {"rank": rank, "pid": os.getpid(), "time": time.time()}
    with open(f"{folder}/{LOG}", "ab", buffering=0) as log:
        log.write(f"{json.dumps([kind, values], default=repr)}\n".encode())


def decode(line: bytes) -> Event:
    kind, values = json.loads(line)
    if _KINDS[kind] is Step:
        values["samples"] = [Sample(*each) for each in values["samples"]]
    return _KINDS[kind](**values)


class Launched(Event):
    group: int  # the process group of the ranks


class Exited(Event):
    """Of a rank, or of the launcher that started the ranks."""

    code: int


class Over(Event):
    """Every process that a supervisor launched has exited."""


class Started(Event):
    origin: int = 0  # as `Sample.origin`


class Phase(Event):
    where: str  # completes "the loader hung", as in "while it was built"
    epoch: int | None = None


class Done(Event):
    """The rank did all its work. What happens while it closes its loaders is no breakdown."""


class Closed(Event):
    """The rank has closed its loaders."""


class Notice(Event):
    text: str  # of a warning


class Refused(Event):
    reason: str  # from `Unsupported`


class HarnessFailed(Event):
    traceback: str


class Raised(Event):
    """An exception of the loader's that ended the rank."""

    type: str
    message: str = ""
    traceback: str = ""
    during: str = "next"
    epoch: int | None = None
    types: Sequence[str] = ()  # its base classes, and those of the exceptions that it wraps


class Caught(Raised):
    """An exception of the loader's that the rank outlived."""


class Fired(Event):
    """A planted fault struck this rank."""


class EpochStarted(Event):
    epoch: int
    loader: str = "main"
    thread: int = 0


class Sample(NamedTuple):
    id: int
    intact: bool = True
    pid: int = 0
    thread: int = 0
    origin: int = 0  # the process that imported the probe: `pid` itself unless that process was forked
    random: Sequence[int] = ()  # what the transform got from each global generator

    @property
    def worker(self) -> tuple[int, int]:
        return self.pid, self.thread


class Step(Event):
    samples: Sequence[Sample]
    batched: bool = False
    padding: int = 0
    loader: str = "main"


class EpochEnded(Event):
    loader: str = "main"


class Length(Event):
    epoch: int
    length: Any  # a number, or the exception that `len` raised
