"""The answer that a report opens with: each implementation's profiles, broken promises and speed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

from loaderproof_reports._analysis.current import Checked
from loaderproof_reports._analysis.explanations import breakdown_noun
from loaderproof_reports._analysis.speed import Speed
from loaderproof_reports._analysis.testbeds import Testbed
from loaderproof_reports._analysis.verdict import (
    Finding,
    ProfileStanding,
    ProfileVerdict,
    Standing,
    case_standing,
    findings,
    profile_verdicts,
)
from loaderproof_reports._formats.benchmarks import FAILED
from loaderproof_reports._formats.conformance import Implementation
from loaderproof_reports._text import times

MUST_MARK = "†"
PROFILE_SIGNS = {
    ProfileStanding.MET: "✓",
    ProfileStanding.MET_QUICK: "(✓)",
    ProfileStanding.MET_EXCEPT: "✓*",
    ProfileStanding.NOT_MET: "✗",
    ProfileStanding.UNSUPPORTED: "⊘",
    ProfileStanding.NOT_FULLY_RUN: "?",
    ProfileStanding.NOT_RUN: "·",
}


@dataclass(frozen=True)
class Answer:
    implementation: Implementation
    checked: Checked | None = None
    """None for an implementation that was only timed."""
    profiles: dict[str, ProfileVerdict] = field(default_factory=dict)
    findings: Sequence[Finding] = ()

    def profiles_that_are(self, *standings: str) -> dict[str, ProfileVerdict]:
        return {name: verdict for name, verdict in self.profiles.items() if verdict.standing in standings}

    def having(self, standing: str) -> list[Finding]:
        return [finding for finding in self.findings if finding.standing == standing]

    @property
    def broken(self) -> dict[str, str]:
        """The requirements whose promise is broken, each with the promise's source."""
        return {each.requirement.id: each.smallest.source for each in self.having(Standing.BROKEN_PROMISE)}

    @property
    def differences(self) -> dict[str, dict[str, str]]:
        """The other failures of a `must` that no limit covers: by a heading, each id with its label."""
        musts = [each for each in self.having(Standing.DIFFERS) if each.requirement.level == "must"]
        groups: dict[str, dict[str, str]] = {}
        for finding in [*sorted(musts, key=lambda each: each.inherited_from), *self.having(Standing.FLAKY)]:
            origin = finding.inherited_from and f"from {finding.inherited_from}"
            heading, id = "flaky" if finding.standing is Standing.FLAKY else origin, finding.requirement.id
            noun = breakdown_noun(finding.smallest)
            groups.setdefault(heading, {})[id] = f"{id} ({noun})" if noun else id
        for case in self.checked.result.cases if self.checked else ():
            if case.outcome == "error":
                groups.setdefault("error", {})[case.requirement] = case.requirement
        return groups


def answers(shown: list[Checked], testbeds: list[Testbed]) -> list[Answer]:
    """Those that meet the most profiles come first, then those that break the fewest promises."""
    found = [
        Answer(each.result.implementation, each, profile_verdicts(each.result), findings(each.result))
        for each in shown
    ]
    found.sort(key=_rank)
    checked = {answer.implementation for answer in found}
    return found + [Answer(timed) for timed in timed_loaders(testbeds) if timed not in checked]


def _rank(answer: Answer) -> tuple[int, int, int]:
    met = sum(verdict.standing.met for verdict in answer.profiles.values())
    return -met - len(answer.profiles_that_are(ProfileStanding.MET_EXCEPT)), -met, len(answer.broken)


def timed_loaders(testbeds: list[Testbed]) -> list[Implementation]:
    loaders = {speed.implementation for each in testbeds for panel in each.panels for speed in panel.loaders}
    return sorted(loaders, key=str)


def failing_a_must(shown: list[Checked]) -> set[Implementation]:
    failing = set()
    for checked in shown:
        musts = {r.id for r in checked.result.requirements if r.level == "must"}
        if any(case.requirement in musts and case_standing(case).failing for case in checked.result.cases):
            failing.add(checked.result.implementation)
    return failing


@dataclass(frozen=True)
class SpeedWords:
    """How speeds are named and summed up. Wherever one appears, a failed `must` is marked beside it."""

    failing: set[Implementation]

    def mark(self, implementation: Implementation) -> str:
        return f"\N{NO-BREAK SPACE}{MUST_MARK}" if implementation in self.failing else ""

    def name(self, speed: Speed, testbed: Testbed) -> str:
        m = speed.measurement
        versions = {
            s.measurement.version for s in testbed.speeds if s.measurement.implementation == m.implementation
        }
        name = str(speed.implementation) if len(versions) > 1 else m.implementation
        traits = [trait for trait in (m.variant, m.kind) if trait in ("tuned", "threads")] + m.caveats
        return name + (f" ({', '.join(traits)})" if traits else "") + self.mark(speed.implementation)

    def overall(self, implementation: Implementation, testbed: Testbed, variant: str) -> str:
        """The geometric mean of the ratios to the baseline, saying so where it lacks workloads."""
        speeds = [
            speed
            for panel in testbed.panels
            for speed in panel.side_by_side
            if speed.measurement.variant == variant and speed.implementation == implementation
        ]
        ratios = [ratio for speed in speeds if (ratio := speed.to_baseline())]
        failed = sum(speed.measurement.status in FAILED for speed in speeds)
        notes = [f"{len(ratios)} of {len(testbed.panels)}"] if 0 < len(ratios) < len(testbed.panels) else []
        notes += [f"{failed} failed"] if failed else []
        notes += dict.fromkeys(caveat for speed in speeds for caveat in speed.measurement.caveats)
        if ratios:
            mean = times(geometric_mean(ratios)) + self.mark(implementation)
        else:
            mean = "no baseline" if any(speed.estimate() for speed in speeds) else times(None)
        notes = [note.replace(" ", "\N{NO-BREAK SPACE}") for note in notes]
        return mean + (f" ({', '.join(notes)})" if notes else "")
