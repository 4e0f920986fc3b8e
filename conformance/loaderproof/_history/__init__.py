"""What a run recorded, as plain data for the judges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

from loaderproof._contract import Promises
from loaderproof._scenarios.base import Scenario

Event = Mapping[str, Any]
S_co = TypeVar("S_co", bound=Scenario, covariant=True)


@dataclass(frozen=True)
class Sample:
    id: int
    intact: bool = True
    pid: int = 0
    thread: int = 0
    origin: int = 0
    """The process that imported the probe: `pid` itself unless that process was forked."""
    draws: Sequence[int] = ()

    @property
    def worker(self) -> tuple[int, int]:
        return self.pid, self.thread


@dataclass(frozen=True)
class Step:
    samples: Sequence[Sample]
    batched: bool = False
    padding: int = 0


@dataclass
class Epoch:
    """One rank's pass over one loader."""

    rank: int
    number: int
    steps: list[Step] = field(default_factory=list)
    ended: bool = False
    """The loader said that the epoch was over; otherwise it was abandoned or broke down."""
    loader: str = "main"
    consumer: tuple[int, int] = (0, 0)
    """The process and thread that iterated."""

    @property
    def samples(self) -> list[Sample]:
        return [sample for step in self.steps for sample in step.samples]

    @property
    def ids(self) -> list[int]:
        return [sample.id for sample in self.samples]

    @property
    def batches(self) -> list[list[int]]:
        return [[sample.id for sample in step.samples] for step in self.steps]


@dataclass(frozen=True)
class Breakdown:
    """Why a run did not finish."""

    kind: Literal["raised", "died", "hung"]
    message: str
    epoch: int | None = None
    evidence: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class History(Generic[S_co]):
    scenario: S_co
    promises: Promises
    events: Sequence[Event]
    breakdown: Breakdown | None = None

    def of(self, kind: str) -> list[Event]:
        return [event for event in self.events if event["event"] == kind]

    @cached_property
    def epochs(self) -> list[Epoch]:
        """Every pass, in the order in which they began."""
        passes: list[Epoch] = []
        current: dict[tuple[int, str], Epoch] = {}
        for event in self.events:
            key = event["pid"], event.get("loader", "")
            if event["event"] == "epoch":
                consumer = event["pid"], event["thread"]
                current[key] = Epoch(event["rank"], event["epoch"], loader=key[1], consumer=consumer)
                passes.append(current[key])
            elif event["event"] == "step":
                samples = [Sample(**fields) for fields in event["samples"]]
                current[key].steps.append(Step(samples, event["batched"], event["padding"]))
            elif event["event"] == "end":
                current[key].ended = True
        return passes

    def by_epoch(self, loader: str = "main") -> dict[int, list[Epoch]]:
        """For each epoch's number, the passes of the ranks in rank order."""
        grouped: dict[int, list[Epoch]] = {}
        for epoch in sorted(self.epochs, key=lambda epoch: (epoch.number, epoch.rank)):
            if epoch.loader == loader:
                grouped.setdefault(epoch.number, []).append(epoch)
        return grouped

    def finished(self, loader: str = "main") -> dict[int, list[Epoch]]:
        """As `by_epoch`, for the epochs that every rank read to the end."""
        epochs = self.by_epoch(loader).items()
        return {number: ranks for number, ranks in epochs if all(rank.ended for rank in ranks)}
