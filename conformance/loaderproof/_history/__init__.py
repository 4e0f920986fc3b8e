"""What a run recorded, as plain data for the checkers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

from loaderproof._contract import Promises
from loaderproof._history.epochs import ProbedEpoch
from loaderproof._history.events import EpochEnded, EpochStarted, Event, Step

E = TypeVar("E", bound=Event)
S_co = TypeVar("S_co", covariant=True)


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

    def of(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if type(event) is kind]

    @cached_property
    def epochs(self) -> list[ProbedEpoch]:
        """Of every rank and loader, in the order in which they began."""
        found: list[dict[str, Any]] = []
        current: dict[tuple[int, str], dict[str, Any]] = {}
        for event in self.events:
            if isinstance(event, EpochStarted):
                who = {"rank": event.rank, "loader": event.loader, "consumer": (event.pid, event.thread)}
                found.append({"number": event.epoch, "steps": [], "ended": False, **who})
                current[event.pid, event.loader] = found[-1]
            elif isinstance(event, Step):
                current[event.pid, event.loader]["steps"].append(event)
            elif isinstance(event, EpochEnded):
                current[event.pid, event.loader]["ended"] = True
        return [ProbedEpoch(**fields) for fields in found]

    def by_epoch(self, loader: str = "main") -> dict[int, list[ProbedEpoch]]:
        """For each epoch's number, what the ranks got, in rank order."""
        grouped: dict[int, list[ProbedEpoch]] = {}
        for epoch in sorted(self.epochs, key=lambda epoch: (epoch.number, epoch.rank)):
            if epoch.loader == loader:
                grouped.setdefault(epoch.number, []).append(epoch)
        return grouped

    def finished(self, loader: str = "main") -> dict[int, list[ProbedEpoch]]:
        """As `by_epoch`, for the epochs that every rank read to the end."""
        epochs = self.by_epoch(loader).items()
        return {number: ranks for number, ranks in epochs if all(rank.ended for rank in ranks)}
