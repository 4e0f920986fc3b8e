"""What an exercise of the DataLoader2 API saw, and the plain comparisons of it."""

import reprlib
from dataclasses import dataclass
from typing import Any

from loaderproof._checkers.finding import Finding, Findings, where
from loaderproof._history import History
from loaderproof._history.events import (
    Started,
)
from loaderproof._scenarios.exercise import Exercise, Seen

_BRIEF = reprlib.Repr()
_BRIEF.maxlist, _BRIEF.maxstring = 12, 60


def brief(value: Any) -> str:
    return _BRIEF.repr(value)


@dataclass(frozen=True)
class Observed:
    history: History[Exercise]

    @property
    def scenario(self) -> Exercise:
        return self.history.scenario

    @property
    def ranks(self) -> range:
        return range(self.scenario.ranks)

    def events(self, name: str, rank: int = 0) -> list[Seen]:
        return [event for event in self.history.of(Seen) if (event.name, event.rank) == (name, rank)]

    def value(self, name: str, rank: int = 0) -> Any:
        if len(events := self.events(name, rank)) != 1:
            raise LookupError(f"rank {rank} recorded {name!r} {len(events)} times instead of once")
        return events[0].value

    def label(self, name: str) -> str:
        return self.events(name)[0].label or name

    def main_pid(self, rank: int = 0) -> int:
        return next(event.pid for event in self.history.of(Started) if event.rank == rank)

    def finding(self, message: str, /, rank: int = 0, epoch: int | None = None, **evidence: Any) -> Finding:
        return Finding(f"{message} {where(self.scenario, epoch, rank)}", evidence)

    def equal(self, **expected: Any) -> Findings:
        """Every rank saw each of these values."""
        for name, wanted in expected.items():
            for rank in self.ranks:
                if (got := self.value(name, rank)) != wanted:
                    message = f"{self.label(name)}: {contrast(wanted, got)}"
                    yield self.finding(message, rank, expected=wanted, got=got)

    def refused(self, *attempts: str) -> Findings:
        """Each attempt raised. An end of the data is no refusal, since a loop would take it in silence."""
        for name in attempts:
            outcome, what = self.value(name), self.label(name)
            if outcome.get("raised") == "StopIteration":
                yield self.finding(f"{what} passed for the end of the data instead of being refused")
            elif "gave" in outcome:
                yield self.finding(f"{what} was not refused, but gave {brief(outcome['gave'])}", **outcome)

    def accepted(self, *attempts: str, giving: Any) -> Findings:
        for name in attempts:
            outcome, what = self.value(name), self.label(name)
            if "raised" in outcome:
                gist = outcome["message"].partition("\n")[0]
                yield self.finding(f"{what} was refused with {outcome['raised']}: {gist}", **outcome)
            elif outcome["gave"] != giving:
                yield self.finding(f"{what}: {contrast(giving, outcome['gave'])}", **outcome)

    def alike_and_unlike(self) -> Findings:
        """Each group of values that was recorded as "alike" is so, and no "unlike" one holds a repeat."""
        for what, values in self.value("alike").items():
            if any(value != values[0] for value in values):
                yield Finding(f"{what} differ", {"values": values})
        for what, values in self.value("unlike").items():
            if any(value in values[:index] for index, value in enumerate(values)):
                yield Finding(f"{what} do not all differ", {"values": values})


def contrast(expected: Any, got: Any) -> str:
    """Both values, or where they first part if they are too long to show."""
    lists = isinstance(expected, list) and isinstance(got, list)
    if lists and max(len(repr(expected)), len(repr(got))) > 100:
        for index, (wanted, found) in enumerate(zip(expected, got, strict=False)):
            if wanted != found:
                return f"at position {index}, {contrast(wanted, found)}"
        return f"expected {len(expected)} entries but got {len(got)}"
    return f"expected {brief(expected)} but got {brief(got)}"
