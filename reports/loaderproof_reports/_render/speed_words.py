"""How speeds are named and summed up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from loaderproof_reports._analysis.current import Checked
from loaderproof_reports._analysis.explanations import short_reason
from loaderproof_reports._analysis.speed import Speed, fastest_rows
from loaderproof_reports._analysis.testbeds import Testbed
from loaderproof_reports._analysis.verdict import case_standing
from loaderproof_reports._formats.benchmarks import FAILED
from loaderproof_reports._formats.conformance import Implementation
from loaderproof_reports._text import count, times

MUST_MARK = "†"


def failing_a_must(shown: list[Checked]) -> set[Implementation]:
    failing = set()
    for checked in shown:
        musts = {r.id for r in checked.result.requirements if r.level == "must"}
        if any(case.requirement in musts and case_standing(case).failing for case in checked.result.cases):
            failing.add(checked.result.implementation)
    return failing


@dataclass(frozen=True)
class SpeedWords:
    """Wherever a speed appears, a failed `must` is marked beside it."""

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
        """The geometric mean of the ratios to torch in the same variant, saying so where it lacks workloads.

        Tuned, each loader counts with its faster row.
        """
        tuned = variant == "tuned"
        speeds = [
            speed
            for panel in testbed.panels
            for speed in panel.side_by_side
            if speed.implementation == implementation and (tuned or speed.measurement.variant == variant)
        ]
        counted = fastest_rows(speeds)
        ratios = [r for s in counted if (r := s.to_tuned_baseline() if tuned else s.to_baseline())]
        failed = sum(speed.measurement.status in FAILED for speed in speeds)
        notes = [f"{len(ratios)} of {len(testbed.panels)}"] if 0 < len(ratios) < len(testbed.panels) else []
        notes += [f"{failed} failed"] if failed else []
        notes += _caveats(counted)
        if ratios:
            mean = times(geometric_mean(ratios)) + self.mark(implementation)
        elif any(speed.estimate() for speed in speeds):
            mean = "no baseline"
        elif skipped := [s.measurement.message for s in speeds if s.measurement.status == "not_run"]:
            return f"not run ({short_reason(skipped[0])})"
        else:
            mean = times(None)
        return mean + (f" ({', '.join(notes)})" if notes else "")


def _caveats(speeds: Sequence[Speed]) -> Iterator[str]:
    """Each says where it holds, unless that is everywhere."""
    for caveat in dict.fromkeys(caveat for speed in speeds for caveat in speed.measurement.caveats):
        where = [speed.measurement.workload for speed in speeds if caveat in speed.measurement.caveats]
        if len(where) == len(speeds):
            yield caveat
        else:
            yield f"{caveat} on {where[0] if len(where) == 1 else count(len(where), 'workload')}"
