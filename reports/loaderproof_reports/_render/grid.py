"""The grid of requirements against implementations."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from loaderproof_reports._analysis.current import Checked
from loaderproof_reports._analysis.explanations import why_no_case
from loaderproof_reports._analysis.verdict import (
    Finding,
    Standing,
    case_standing,
    cases_by_requirement,
    reading_order,
    requirement_standing,
)
from loaderproof_reports._formats.conformance import CaseResult, RequirementInfo
from loaderproof_reports._render.loaders import Loader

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
    loader: Loader
    checked: Checked
    requirement: RequirementInfo
    cases: list[CaseResult]
    """The gravest and smallest first."""
    finding: Finding | None

    standing_of = staticmethod(case_standing)

    @property
    def anchor(self) -> str:
        return self.loader.anchor(self.requirement.id)

    @property
    def standing(self) -> Standing:
        return requirement_standing(self.cases)

    @property
    def tally(self) -> str:
        counts = Counter(map(case_standing, self.cases))
        return ", ".join(f"{standing}: {count}" for standing, count in counts.items())

    @property
    def reasons(self) -> list[tuple[Standing, str]]:
        """Why cases have no verdict, and any remark on a pass; each reason once."""
        if not self.cases:
            return [(Standing.NOT_RUN, why_no_case(self.checked.result, self.requirement.id))]
        remarked = (c for c in self.cases if c.outcome == "not_run" or (c.outcome != "fail" and c.message))
        return list(
            dict.fromkeys((case_standing(c), c.message or "no reason was recorded") for c in remarked)
        )

    @property
    def reproductions(self) -> list[str]:
        """Its cases may fail for several reasons, each with a script of its own."""
        return list(dict.fromkeys(case.reproduction for case in self.cases if case.reproduction))


@dataclass(frozen=True)
class GridRow:
    requirement: RequirementInfo
    cells: list[Cell]


def grid_rows(loaders: list[Loader]) -> list[GridRow]:
    """A row for each requirement that some result has a case of, in the newest registry's order."""
    shown = [(loader, loader.checked) for loader in loaders if loader.checked]
    registry: dict[str, RequirementInfo] = {}
    for _, checked in sorted(shown, key=lambda pair: pair[1].result.started, reverse=True):
        for requirement in checked.result.requirements:
            registry.setdefault(requirement.id, requirement)
    columns = [
        (
            loader,
            checked,
            cases_by_requirement(checked.result),
            {f.requirement.id: f for f in loader.findings},
        )
        for loader, checked in shown
    ]
    rows = []
    for name, requirement in registry.items():
        cells = [
            Cell(
                loader, checked, requirement, sorted(cases.get(name, []), key=reading_order), found.get(name)
            )
            for loader, checked, cases, found in columns
        ]
        if any(cell.cases for cell in cells):
            rows.append(GridRow(requirement, cells))
    return rows


def not_run_by_reason(cells: Iterable[Cell]) -> dict[str, list[str]]:
    """The requirements that were not run, under the first reason of each."""
    grouped: dict[str, list[str]] = {}
    for cell in cells:
        if cell.standing is Standing.NOT_RUN:
            grouped.setdefault(cell.reasons[0][1], []).append(cell.requirement.id)
    return grouped
