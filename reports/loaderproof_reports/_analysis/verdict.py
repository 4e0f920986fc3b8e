"""From recorded cases to verdicts. Pure functions, shared by the command line and the reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from loaderproof_reports._formats.conformance import CaseResult, ConformanceResult, RequirementInfo


class Standing(StrEnum):
    """Of a case or a requirement. A requirement takes the first in this order that a case of it has."""

    BROKEN_PROMISE = "broken promise"
    STATED_LIMIT = "stated limit"
    FLAKY = "flaky"
    ERROR = "error"
    NOT_RUN = "not run"
    PASS = "pass"
    UNSUPPORTED = "unsupported"

    @property
    def failing(self) -> bool:
        return self in (Standing.BROKEN_PROMISE, Standing.STATED_LIMIT, Standing.FLAKY)


class ProfileStanding(StrEnum):
    MET = "met"
    MET_QUICK = "met on the quick cases"
    NOT_MET = "not met"
    UNSUPPORTED = "unsupported"
    NOT_FULLY_RUN = "not fully run"
    NOT_RUN = "not run"

    @property
    def met(self) -> bool:
        return self in (ProfileStanding.MET, ProfileStanding.MET_QUICK)


@dataclass(frozen=True)
class Finding:
    """The failures of one requirement: broken promises first, and among equals the smallest setup."""

    requirement: RequirementInfo
    cases: tuple[CaseResult, ...]
    decided: int
    """How many cases of the requirement passed or failed."""

    @property
    def smallest(self) -> CaseResult:
        return self.cases[0]

    @property
    def standing(self) -> Standing:
        return case_standing(self.smallest)


_RANK = {standing: rank for rank, standing in enumerate(Standing)}
_NO_VERDICT = {"unsupported": Standing.UNSUPPORTED, "not_run": Standing.NOT_RUN, "error": Standing.ERROR}


def case_standing(case: CaseResult) -> Standing:
    """A race stays flaky on the day that it passes, and a known failure is still a failure."""
    if case.outcome in _NO_VERDICT:
        return _NO_VERDICT[case.outcome]
    if case.flaky:
        return Standing.FLAKY
    if case.outcome == "pass":
        return Standing.PASS
    return Standing.BROKEN_PROMISE if case.promised else Standing.STATED_LIMIT


def requirement_standing(cases: Iterable[CaseResult]) -> Standing:
    """Unsupported cases do not spoil passing ones: a loader on threads has no spawn case to pass."""
    return min(map(case_standing, cases), key=_RANK.__getitem__, default=Standing.NOT_RUN)


def cases_by_requirement(result: ConformanceResult) -> dict[str, list[CaseResult]]:
    """Every requirement of the registry, in its order, with the cases that were selected of it."""
    grouped: dict[str, list[CaseResult]] = {requirement.id: [] for requirement in result.requirements}
    for case in result.cases:
        grouped[case.requirement].append(case)
    return grouped


def profile_standings(result: ConformanceResult) -> dict[str, ProfileStanding]:
    """A profile is met when each of its `must` requirements passes, so has a passing case."""
    cases = cases_by_requirement(result)
    profiles: dict[str, list[RequirementInfo]] = {}
    for requirement in result.requirements:
        profiles.setdefault(requirement.profile, []).append(requirement)
    return {name: _profile_standing(result, members, cases) for name, members in profiles.items()}


def _profile_standing(
    result: ConformanceResult, members: list[RequirementInfo], cases: dict[str, list[CaseResult]]
) -> ProfileStanding:
    if all(case.outcome == "not_run" for member in members for case in cases[member.id]):
        return ProfileStanding.NOT_RUN
    musts = [member.id for member in members if member.level == "must"]
    standings = {requirement_standing(cases[must]) for must in musts}
    if any(standing.failing for standing in standings):
        return ProfileStanding.NOT_MET
    if Standing.UNSUPPORTED in standings:
        return ProfileStanding.UNSUPPORTED
    if standings != {Standing.PASS} or not result.complete or any(_narrowed(result, must) for must in musts):
        return ProfileStanding.NOT_FULLY_RUN
    return ProfileStanding.MET_QUICK if result.selection.get("quick") else ProfileStanding.MET


def _narrowed(result: ConformanceResult, requirement: str) -> bool:
    """Whether `only` picked single cases of the requirement, rather than all of it or its area."""
    only = {str(entry).upper() for entry in result.selection.get("only") or ()}
    name = requirement.upper()
    return only.isdisjoint({name, name.partition("-")[0]}) and any(entry.startswith(name) for entry in only)


def findings(result: ConformanceResult) -> list[Finding]:
    """One finding for each requirement that has a failing or flaky case, in the registry's order."""
    cases = cases_by_requirement(result)
    found = []
    for requirement in result.requirements:
        decided = [case for case in cases[requirement.id] if case.outcome in ("pass", "fail")]
        if failing := [case for case in decided if case_standing(case).failing]:
            found.append(Finding(requirement, tuple(sorted(failing, key=reading_order)), len(decided)))
    return found


def reading_order(case: CaseResult) -> tuple[int, bool, float, float, int, str]:
    """The gravest case first; then the one with the fewest processes, samples and other settings."""

    setup = case.setup

    def number(name: str, default: int) -> float:
        value = setup.get(name)
        return value if isinstance(value, int) else default

    processes = number("world_size", 1) * (1 + number("workers", 0))
    gravity = _RANK[case_standing(case)]
    return gravity, case.outcome != "fail", processes, number("size", 0), len(case.params), case.id


def unexpected_failures(result: ConformanceResult) -> list[CaseResult]:
    """The cases that fail a run: a failed `must` or a broken promise, unless known or flaky."""
    musts = {requirement.id for requirement in result.requirements if requirement.level == "must"}
    return [
        case
        for case in result.cases
        if case.outcome == "fail"
        and (case.promised or case.requirement in musts)
        and not (case.known or case.flaky)
    ]
