"""From recorded cases to verdicts. Pure functions, shared by the command line and the reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from loaderproof_reports._formats.conformance import CaseResult, ConformanceResult, RequirementInfo
from loaderproof_reports._text import listing


class Standing(StrEnum):
    """Of a case or a requirement. A requirement takes the first in this order that a case of it has."""

    BROKEN_PROMISE = "broken promise"
    DIFFERS = "differs from the rule"
    """No promise and no limit of the library's is cited."""
    STATED_LIMIT = "stated limit"
    FLAKY = "flaky"
    ERROR = "error"
    NOT_RUN = "not run"
    PASS = "pass"
    UNSUPPORTED = "unsupported"

    @property
    def failing(self) -> bool:
        return self in (Standing.BROKEN_PROMISE, Standing.DIFFERS, Standing.STATED_LIMIT, Standing.FLAKY)


class ProfileStanding(StrEnum):
    MET = "met"
    MET_QUICK = "met on the quick cases"
    MET_EXCEPT = "met with exceptions"
    NOT_MET = "not met"
    UNSUPPORTED = "unsupported"
    NOT_FULLY_RUN = "not fully run"
    NOT_RUN = "not run"

    @property
    def met(self) -> bool:
        return self in (ProfileStanding.MET, ProfileStanding.MET_QUICK)


@dataclass(frozen=True)
class ProfileVerdict:
    standing: ProfileStanding
    failed: tuple[str, ...] = ()
    """The exceptions that fail."""
    lacking: tuple[str, ...] = ()
    """The exceptions that need a feature which the recipe lacks."""

    @property
    def exceptions(self) -> str:
        """As in "except SHARD-06, and SHARD-11 (not in the recipe)"."""
        if not self.lacking:
            return f"except {listing(self.failed)}" if self.failed else ""
        untested = f"{listing(self.lacking)} (not in the recipe)"
        return f"except {', '.join(self.failed)}, and {untested}" if self.failed else f"except {untested}"

    def __str__(self) -> str:
        return f"met, {self.exceptions}" if self.exceptions else str(self.standing)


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

    @property
    def inherited_from(self) -> str:
        """Only if every failure of the requirement is inherited."""
        failed = [case.inherited_from for case in self.cases if case.outcome == "fail"]
        return failed[0] if failed and all(failed) else ""


EDGE_REQUIREMENTS = frozenset(
    ("MP-03", "SHARD-06", "SHARD-07", "FAULT-02", "FAULT-04", "FAULT-05", "RES-02", "CKPT-06")
)
"""The `must` requirements about situations that an ordinary job never meets."""
_NEVER_AN_EDGE = "ELASTIC-03"  # The one `must` about resizing. Most of its cases pass by a refusal.
_EDGE_SHARE = 0.25  # Of any other requirement, the share of its cases that may fail as edge cases.
_SMALL_JOB = {"world_size": 3, "workers": 3, "nodes": 1, "size": 10_000, "epochs": 4}
_RANK = {standing: rank for rank, standing in enumerate(Standing)}
_NO_VERDICT = {"unsupported": Standing.UNSUPPORTED, "not_run": Standing.NOT_RUN, "error": Standing.ERROR}


def case_standing(case: CaseResult) -> Standing:
    """A race stays flaky on the day that it passes, and a known failure is still a failure."""
    if case.outcome in _NO_VERDICT:
        return _NO_VERDICT[case.outcome]
    if case.flaky or case.intermittent:
        return Standing.FLAKY
    if case.outcome == "pass":
        return Standing.PASS
    if not case.source:
        return Standing.DIFFERS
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
    return {name: verdict.standing for name, verdict in profile_verdicts(result).items()}


def profile_verdicts(result: ConformanceResult) -> dict[str, ProfileVerdict]:
    """A profile is met when each of its `must` requirements passes, so has a passing case."""
    cases = cases_by_requirement(result)
    profiles: dict[str, list[RequirementInfo]] = {}
    for requirement in result.requirements:
        profiles.setdefault(requirement.profile, []).append(requirement)
    return {name: _profile_verdict(result, members, cases) for name, members in profiles.items()}


def _profile_verdict(
    result: ConformanceResult, members: list[RequirementInfo], cases: dict[str, list[CaseResult]]
) -> ProfileVerdict:
    if all(case.outcome == "not_run" for member in members for case in cases[member.id]):
        return ProfileVerdict(ProfileStanding.NOT_RUN)
    own = {member.id: cases[member.id] for member in members if member.level == "must"}
    musts = {must: requirement_standing(each) for must, each in own.items()}
    failed = tuple(must for must, standing in musts.items() if standing.failing)
    lacking = tuple(must for must, standing in musts.items() if standing is Standing.UNSUPPORTED)
    # A case that an exception's crash blocked belongs to that exception.
    unblocked = (requirement_standing(c for c in each if c.blocked_by not in failed) for each in own.values())
    whole = (
        bool(musts)
        and result.complete
        and not result.exploration
        and not any(standing in (Standing.NOT_RUN, Standing.ERROR) for standing in unblocked)
        and not any(narrowed(result, must) for must in musts)
    )
    sound = 2 * len(failed + lacking) < len(musts) and all(fails_at_an_edge(cases[must]) for must in failed)
    if failed and not sound:
        return ProfileVerdict(ProfileStanding.NOT_MET)
    if lacking and not sound:
        return ProfileVerdict(ProfileStanding.UNSUPPORTED)
    if not whole:
        return ProfileVerdict(ProfileStanding.NOT_FULLY_RUN)
    if failed or lacking:
        return ProfileVerdict(ProfileStanding.MET_EXCEPT, failed, lacking)
    return ProfileVerdict(ProfileStanding.MET_QUICK if result.selection.get("quick") else ProfileStanding.MET)


def fails_at_an_edge(cases: list[CaseResult]) -> bool:
    """Of the cases of one requirement. One that a crash blocked counts against it."""
    offered = [case_standing(case) for case in cases if case.outcome != "unsupported"]
    passed = offered.count(Standing.PASS)
    few = passed >= (1 - _EDGE_SHARE) * len(offered)
    at_scale = any(_is_large(case) for case in cases if case.outcome == "fail")
    requirement = cases[0].requirement
    return requirement in EDGE_REQUIREMENTS or (few and not at_scale and requirement != _NEVER_AN_EDGE)


def _is_large(case: CaseResult) -> bool:
    """Such cases are few, but real jobs are like them, so they are no edge cases."""
    sizes = ((case.setup.get(name), most) for name, most in _SMALL_JOB.items())
    return any(isinstance(value, int) and value > most for value, most in sizes)


def narrowed(result: ConformanceResult, requirement: str) -> bool:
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
