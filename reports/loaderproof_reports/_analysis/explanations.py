"""What the terminal and the reports say of a failure, beside its message."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # pydantic is slow to import.
    from loaderproof_reports._formats.conformance import CaseResult, ConformanceResult

_BREAKDOWNS = {"hung": "hang", "raised": "crash", "died": "crash"}


def breakdown_noun(case: CaseResult) -> str:
    """The word hang or crash, or nothing if the run came to its end."""
    return _BREAKDOWNS.get(case.breakdown, "")


def effect_of(case: CaseResult, usual: str) -> str:
    """`usual` is the requirement's effect, which a run that broke down has not shown."""
    if not case.breakdown:
        return usual
    verb = "hangs" if case.breakdown == "hung" else "ends with an error"
    return f"The job {verb}. The run did not get far enough to judge its data."


def rerun_rate(case: CaseResult) -> str:
    """As in "intermittent, failed in 1 of 5 runs"; nothing for a case that ran once."""
    failed = 1 + case.failed_reruns
    if (runs := failed + case.passed_reruns) == 1:
        return ""
    return f"{'intermittent' if case.intermittent else 'confirmed'}, failed in {failed} of {runs} runs"


def why_no_case(result: ConformanceResult, requirement: str) -> str:
    """Why a run lacks the cases of a requirement."""
    if result.audit_summary:
        return "this audit did not check it"
    if all(listed.id != requirement for listed in result.requirements):
        return "the suite of this run did not have that requirement"
    if result.exploration:
        return "the run explored random setups of other requirements"
    if result.scope:
        return f"the run's selection ({result.scope}) left it out"
    return "the result holds no case of it" if result.complete else "the run was interrupted"


def short_reason(message: str) -> str:
    """Why there is no verdict, for a table's cell: the first clause, without a case's params."""
    return message.partition("[")[0].partition(": ")[0][:100] or "no reason was recorded"
