"""The grid of requirements against implementations."""

from collections import Counter
from dataclasses import dataclass

from loaderproof_reports._analysis.current import Checked
from loaderproof_reports._analysis.verdict import (
    Finding,
    Standing,
    case_standing,
    cases_by_requirement,
    findings,
    reading_order,
    requirement_standing,
)
from loaderproof_reports._formats.conformance import CaseResult, RequirementInfo

# A sign for each standing, so that none depends on colour.
SIGNS = {
    Standing.PASS: "✓",
    Standing.BROKEN_PROMISE: "✗",
    Standing.DIFFERS: "≠",
    Standing.STATED_LIMIT: "△",
    Standing.FLAKY: "≈",
    Standing.UNSUPPORTED: "⊘",
    Standing.NOT_RUN: "·",
    Standing.ERROR: "!",
}


@dataclass(frozen=True)
class Cell:
    anchor: str
    checked: Checked
    requirement: RequirementInfo
    cases: list[CaseResult]
    """The gravest and smallest first."""
    finding: Finding | None

    standing_of = staticmethod(case_standing)

    @property
    def standing(self) -> Standing:
        return requirement_standing(self.cases)

    @property
    def tally(self) -> str:
        counts = Counter(map(case_standing, self.cases))
        return ", ".join(f"{standing}: {count}" for standing, count in counts.items())

    @property
    def reasons(self) -> list[tuple[Standing, str]]:
        """Why cases have no verdict, and what an audit says of a pass; each reason once."""
        remarked = (case for case in self.cases if case.outcome != "fail" and case.message)
        return list(dict.fromkeys((case_standing(case), case.message) for case in remarked))


@dataclass(frozen=True)
class GridRow:
    requirement: RequirementInfo
    cells: list[Cell]

    @property
    def differs(self) -> bool:
        """A result that did not select the requirement differs from nothing."""
        return len({cell.standing for cell in self.cells if cell.cases}) > 1


def grid_rows(shown: list[Checked]) -> list[GridRow]:
    """A row for each requirement that some result has a case of, in the newest registry's order."""
    registry: dict[str, RequirementInfo] = {}
    for checked in sorted(shown, key=lambda checked: checked.result.started, reverse=True):
        for requirement in checked.result.requirements:
            registry.setdefault(requirement.id, requirement)
    columns = [
        (
            checked,
            cases_by_requirement(checked.result),
            {f.requirement.id: f for f in findings(checked.result)},
        )
        for checked in shown
    ]
    rows = []
    for name, requirement in registry.items():
        cells = [
            Cell(
                f"{name}.{at}",
                checked,
                requirement,
                sorted(cases.get(name, []), key=reading_order),
                found.get(name),
            )
            for at, (checked, cases, found) in enumerate(columns)
        ]
        if any(cell.cases for cell in cells):
            rows.append(GridRow(requirement, cells))
    return rows
