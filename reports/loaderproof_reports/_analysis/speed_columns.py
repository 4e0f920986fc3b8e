"""How fast a loader is on images and on text: one workload for each, tuned against torch's tuned."""

import re
from dataclasses import dataclass

from loaderproof_reports._analysis.explanations import short_reason
from loaderproof_reports._analysis.speed import Speed, estimate, fastest_rows, rounds_of
from loaderproof_reports._analysis.testbeds import Panel, Testbed
from loaderproof_reports._formats.benchmarks import FAILED, SAMPLES_PER_SECOND
from loaderproof_reports._formats.conformance import Implementation
from loaderproof_reports._text import number, times

# The workload that is most like a real job comes first.
_WORKLOADS = {"images": ("shards", "jpeg"), "text": ("text", "tokens")}
# "Not offered" says as much, and the cell has room for only the cause that follows.
_NO_RECIPE = re.compile(r"^there is no recipe[^:]*: ")


@dataclass(frozen=True)
class SpeedColumn:
    """Every loader's figure in a column is of the same workload."""

    key: str
    panel: Panel

    @property
    def title(self) -> str:
        return f"Speed on {self.key}"

    @property
    def rounds(self) -> int:
        """The fewest that any of its figures rests on."""
        counts = (len(rounds_of(speed.measurement, SAMPLES_PER_SECOND)) for speed in self.panel.side_by_side)
        return min(filter(None, counts))

    def speeds_of(self, implementation: Implementation) -> list[Speed]:
        """The tuned one first. A loader that could not be installed has no version."""
        own = [
            speed
            for speed in self.panel.side_by_side
            if speed.measurement.implementation == implementation.name
            and speed.measurement.version in (implementation.version, "")
        ]
        return sorted(own, key=lambda speed: speed.measurement.variant != "tuned")

    def cell(self, implementation: Implementation, why_untimed: str = "") -> tuple[str, str]:
        """The figure, or the word that stands for it, and what qualifies it."""
        if not (speeds := self.speeds_of(implementation)):
            return "not run", why_untimed or "it was not in the benchmark"
        failed = next((speed for speed in speeds if speed.measurement.status in FAILED), None)
        if (speed := next(iter(fastest_rows(speeds)), None)) is None:
            m = (failed or speeds[0]).measurement
            word = {"unsupported": "not offered"}.get(m.status, m.status.replace("_", " "))
            return word, short_reason(_NO_RECIPE.sub("", m.message))
        m, rate = speed.measurement, f"{number(speed.median())} samples/s"
        notes = ["a tie"] * _ties(speed) + ["on threads"] * (m.kind == "threads") + m.caveats
        if failed:
            notes.append(
                f"{failed.measurement.status.replace('_', ' ')} with {failed.measurement.variant} settings"
            )
        elif all(each.measurement.variant != "tuned" or each.median() is None for each in speeds):
            notes.append("not tuned")
        ratio = speed.to_tuned_baseline()
        return (rate, ", ".join(notes)) if ratio is None else (times(ratio), ", ".join([rate, *notes]))


def _ties(speed: Speed) -> bool:
    """Whether its interval overlaps that of torch, against which its ratio is taken."""
    own, rounds = speed.estimate(), rounds_of(speed.tuned_baseline, SAMPLES_PER_SECOND)
    if own is None or not rounds or speed.measurement is speed.tuned_baseline:
        return False
    return own.low <= estimate(rounds).high and estimate(rounds).low <= own.high


def speed_columns(testbed: Testbed) -> list[SpeedColumn]:
    """Of a workload's configurations, the first that was run."""
    measured = [panel for panel in testbed.panels if any(speed.median() for speed in panel.side_by_side)]
    columns = []
    for key, workloads in _WORKLOADS.items():
        panels = (panel for workload in workloads for panel in measured if panel.task.workload == workload)
        if panel := next(panels, None):
            columns.append(SpeedColumn(key, panel))
    return columns
