"""A failure in words, the same on the terminal, in JUnit XML and in a library's own pytest."""

import shlex
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from loaderproof._spec.audit import ALL_REQUIREMENTS
from loaderproof_reports._analysis.explanations import effect_of, rerun_rate
from loaderproof_reports._text import printable

if TYPE_CHECKING:
    from loaderproof_reports._formats.conformance import CaseResult

OUTCOMES = {
    "pass": "passed",
    "fail": "failed",
    "unsupported": "unsupported",
    "not_run": "not run",
    "error": "in error",
}
LONG_EVIDENCE = ("traceback", "stacks", "output")


def tally(cases: Iterable["CaseResult"]) -> str:
    counts = Counter(str(case.outcome) for case in cases)
    return ", ".join(f"{counts[outcome]} {word}" for outcome, word in OUTCOMES.items() if counts[outcome])


def particulars(case: "CaseResult", effect: str, setup_label: str = "Setup") -> list[str]:
    """The lines below a finding's first."""
    facts = {
        "In training": effect_of(case, effect) if case.outcome == "fail" else "",
        "Reruns": rerun_rate(case),
        "Inherited from": case.inherited_from,
        "Promised in" if case.promised else "Stated in": case.source if case.outcome == "fail" else "",
        "Known": case.known_reason if case.known_reason != case.message else "",
        "Reproduction": case.reproduction,
        setup_label: ", ".join(f"{name}={value}" for name, value in case.params.items()) or "the default",
        "Rerun": shlex.join(case.rerun),
    }
    return [f"  {label}: {fact}" for label, fact in facts.items() if fact]


def describe_case(case: "CaseResult") -> str:
    blame = "the harness or the adapter failed: " if case.outcome == "error" else ""
    lines = [f"{case.requirement}: {blame}{case.message}"]
    lines += particulars(case, ALL_REQUIREMENTS[case.requirement].effect)
    lines += [f"\n{key}:\n{case.evidence[key]}" for key in LONG_EVIDENCE if case.evidence.get(key)]
    return printable("\n".join(lines))
