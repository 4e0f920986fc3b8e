"""A verdict on one requirement."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Verdict:
    requirement: str
    outcome: Literal["pass", "fail", "not_run"]
    message: str
    """One clause with no full stop."""
    fix: str = ""
    evidence: Mapping[str, Any] = field(default_factory=dict)
    check: str = ""
    """`repeats` or `loss`, since a requirement may cover both and only one can be judged."""
    weight: int = 0
    """Of the verdicts on several epochs, the heaviest stands."""


def failed(requirement: str, message: str, fix: str, evidence: Mapping[str, Any] | None = None) -> Verdict:
    return Verdict(requirement, "fail", message, fix, evidence or {}, weight=4)


def unjudged(requirement: str, why: str) -> Verdict:
    return Verdict(requirement, "not_run", why, weight=3)


def passed(requirement: str, message: str, *, notable: bool = False) -> Verdict:
    return Verdict(requirement, "pass", message, weight=1 + notable)


def unfinished(requirement: str, why: str) -> Verdict:
    """On an epoch that was not read to its end, which takes nothing from the verdict on those that were."""
    return Verdict(requirement, "not_run", why)


def heaviest(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: verdict.weight)
