"""What the checking process sees of a run's processes from outside."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from loaderproof._history.events import Event

Role = Literal["rank", "worker", "helper"]


class Usage(TypedDict):
    role: Role
    threads: int
    descriptors: int
    memory: int


class Snapshot(Event):
    processes: Sequence[Usage]
    segments: int = 0  # of shared memory
    unmapped: int = 0  # bytes of shared memory that no process maps
    named: Sequence[str] = ()  # the segments that would outlive the processes


class Survivors(Event):
    pids: Sequence[int]
    stacks: str = ""


class SegmentsLeft(Event):
    named: Sequence[str]


class Load(Event):
    cores: float
    seconds: dict[str, float]  # of processor time, by process
