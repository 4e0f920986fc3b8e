"""The answer that a report opens with: each implementation's profiles, broken promises and speed."""

from dataclasses import dataclass
from statistics import geometric_mean

from loaderproof_reports._analysis.current import Checked
from loaderproof_reports._analysis.speed import Speed
from loaderproof_reports._analysis.testbeds import Testbed
from loaderproof_reports._analysis.verdict import (
    ProfileStanding,
    Standing,
    case_standing,
    findings,
    profile_standings,
)
from loaderproof_reports._formats.benchmarks import FAILED
from loaderproof_reports._formats.conformance import Implementation
from loaderproof_reports._text import times

MUST_MARK = "†"
PROFILE_SIGNS = {
    ProfileStanding.MET: "✓",
    ProfileStanding.MET_QUICK: "(✓)",
    ProfileStanding.NOT_MET: "✗",
    ProfileStanding.UNSUPPORTED: "⊘",
    ProfileStanding.NOT_FULLY_RUN: "?",
    ProfileStanding.NOT_RUN: "·",
}


@dataclass(frozen=True)
class Answer:
    implementation: Implementation
    checked: Checked | None
    """None for an implementation that was only timed."""
    profiles: dict[str, ProfileStanding]
    failures: dict[Standing, list[str]]

    def requirements(self, standing: str) -> list[str]:
        return self.failures.get(Standing(standing), [])


def answers(shown: list[Checked], testbeds: list[Testbed]) -> list[Answer]:
    """Those that meet the most profiles come first, then those that break the fewest promises."""
    found = [_answer(checked) for checked in shown]
    found.sort(
        key=lambda a: (-sum(s.met for s in a.profiles.values()), len(a.requirements(Standing.BROKEN_PROMISE)))
    )
    checked = {answer.implementation for answer in found}
    return found + [Answer(timed, None, {}, {}) for timed in timed_loaders(testbeds) if timed not in checked]


def _answer(checked: Checked) -> Answer:
    failures: dict[Standing, list[str]] = {}
    for finding in findings(checked.result):
        failures.setdefault(finding.standing, []).append(finding.requirement.id)
    errors = (case.requirement for case in checked.result.cases if case.outcome == "error")
    failures[Standing.ERROR] = list(dict.fromkeys(errors))
    return Answer(checked.result.implementation, checked, profile_standings(checked.result), failures)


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
        traits = [trait for trait in (m.variant, m.kind) if trait in ("tuned", "threads")]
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
        if ratios:
            mean = times(geometric_mean(ratios)) + self.mark(implementation)
        else:
            mean = "no baseline" if any(speed.estimate() for speed in speeds) else times(None)
        notes = [note.replace(" ", "\N{NO-BREAK SPACE}") for note in notes]
        return mean + (f" ({', '.join(notes)})" if notes else "")
