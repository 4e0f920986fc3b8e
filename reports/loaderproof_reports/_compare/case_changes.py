"""Changes between two conformance results, case by case."""

from collections.abc import Iterator

from loaderproof_reports._analysis.verdict import case_standing, reading_order, unexpected_failures
from loaderproof_reports._compare.changes import Change, Section
from loaderproof_reports._formats.conformance import CaseResult, ConformanceResult


def case_changes(old: ConformanceResult, new: ConformanceResult) -> Iterator[Change]:
    """A pass that is no longer a pass is a regression, however it was lost, unless it was not selected."""
    if new.exploration:
        yield from _explored_changes(old, new)
        return
    name = str(new.implementation)
    before, after = ({case.id: case for case in result.cases} for result in (old, new))
    unexpected = {case.id for case in unexpected_failures(new)}
    for case in sorted(new.cases, key=lambda case: (case.requirement, reading_order(case))):
        earlier = before.get(case.id)
        if section := _section(earlier, case):
            lost_a_pass = earlier is not None and earlier.outcome == "pass" and not earlier.flaky
            could_have_shown = earlier is not None or old.scope in (new.scope, "")
            regression = section != Section.FLAKY and (
                lost_a_pass or (case.id in unexpected and could_have_shown)
            )
            yield Change(section, name, case.id, _words(earlier), _words(case), case.message, regression)
    same_selection = new.scope in (old.scope, "")
    for case in old.cases:
        if case.id not in after:
            detail = "" if same_selection else "the selection differs"
            regression = same_selection and case.outcome == "pass"
            yield Change(Section.VANISHED, name, case.id, _words(case), _words(None), detail, regression)


def _explored_changes(old: ConformanceResult, new: ConformanceResult) -> Iterator[Change]:
    """Each seed gives other cases, so only a requirement that newly fails is a change."""
    failed = {case.requirement for case in old.cases if case.outcome == "fail"}
    for case in sorted(unexpected_failures(new), key=reading_order):
        if case.requirement not in failed:
            failed.add(case.requirement)
            yield Change(
                Section.NEW_FAILURE,
                str(new.implementation),
                case.id,
                _words(None),
                _words(case),
                case.message,
                True,
            )


def _section(old: CaseResult | None, new: CaseResult) -> Section | None:
    was = old.outcome if old else None
    if new.outcome == "fail" and new.flaky:
        return None if was == "fail" else Section.FLAKY
    if new.outcome == "fail":
        became_a_promise = old is not None and new.promised and not old.promised
        return Section.NEW_FAILURE if was != "fail" or became_a_promise else None
    if old is None or was == new.outcome:
        return None
    if new.outcome == "pass":
        return (Section.FLAKY if new.flaky or old.flaky else Section.FIXED) if was == "fail" else None
    if was not in ("pass", "fail"):
        return None
    return Section.UNSUPPORTED if new.outcome == "unsupported" else Section.UNCHECKED


def _words(case: CaseResult | None) -> str:
    if case is None:
        return "absent"
    if case.flaky:
        return f"{case.outcome} (flaky)"
    return f"{case_standing(case)}{' (known)' if case.known and case.outcome == 'fail' else ''}"
