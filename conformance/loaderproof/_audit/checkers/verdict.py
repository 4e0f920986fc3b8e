"""A verdict on one requirement."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from loaderproof._audit.checkers.deliveries import COUNTS
from loaderproof._checkers.finding import Finding


@dataclass(frozen=True, kw_only=True)
class Verdict(Finding):
    requirement: str
    outcome: Literal["pass", "fail", "not_run"]
    fix: str = ""
    check: str = ""
    """`repeats` or `loss`, since a requirement may cover both and only one can be checked."""
    weight: int = 0
    """Of the verdicts on several epochs, the heaviest stands."""
    moot: bool = False
    """It was not checked because the rule does not apply, so `--strict` lets it be."""

    @property
    def failed(self) -> bool:
        return self.outcome == "fail"


def failed(requirement: str, message: str, fix: str, evidence: Mapping[str, Any] | None = None) -> Verdict:
    return Verdict(message, evidence or {}, requirement=requirement, outcome="fail", fix=fix, weight=4)


def unchecked(requirement: str, why: str) -> Verdict:
    return Verdict(why, requirement=requirement, outcome="not_run", weight=3)


def moot(requirement: str, why: str) -> Verdict:
    return Verdict(why, requirement=requirement, outcome="not_run", weight=3, moot=True)


def passed(requirement: str, message: str, *, notable: bool = False) -> Verdict:
    return Verdict(message, requirement=requirement, outcome="pass", weight=1 + notable)


def unfinished(requirement: str, why: str) -> Verdict:
    """On an epoch that was not read to its end, which takes nothing from the verdict on those that were."""
    return Verdict(why, requirement=requirement, outcome="not_run")


def heaviest(verdicts: Iterable[Verdict]) -> Verdict:
    """A failure takes along what was counted in the other epochs."""
    every = list(verdicts)
    found = max(every, key=lambda verdict: verdict.weight)
    rows = [row for verdict in every for row in verdict.evidence.get(COUNTS, ())]
    return replace(found, evidence={**found.evidence, COUNTS: rows}) if rows else found
