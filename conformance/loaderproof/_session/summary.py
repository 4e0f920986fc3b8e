"""What a run ends with on the terminal: the profiles, the findings, and what could not be checked."""

from collections import Counter
from itertools import groupby

from rich.text import Text

from loaderproof._session.wording import OUTCOMES, particulars, tally
from loaderproof._util.terminal import say, show_table
from loaderproof_reports._analysis.explanations import breakdown_noun
from loaderproof_reports._analysis.largest import job_in_words
from loaderproof_reports._analysis.verdict import (
    Finding,
    ProfileStanding,
    Standing,
    case_standing,
    findings,
    profile_verdicts,
)
from loaderproof_reports._formats.conformance import ConformanceResult
from loaderproof_reports._text import count

_REASONS_SHOWN = 8
_DECLINED_SHOWN = 3


def show_result(result: ConformanceResult) -> None:
    say()
    say(f"{result.implementation}: {tally(result.cases) or 'no cases'}", "bold")
    if result.exploration:
        say(f"Explored {result.exploration}. Random setups decide no profile.")
    else:
        _show_profiles(result)
    if result.largest_job:
        say(f"Largest job tested: {job_in_words(result.largest_job)}.")
    measured = [case for case in result.cases if case.outcome == "pass" and case.message]
    by_size = sorted(measured, key=lambda case: case.job.get("samples", 0))
    for id, case in {case.requirement: case for case in by_size}.items():
        say(f"Measured for {id}: {case.message}.")
    for finding in sorted(findings(result), key=lambda finding: finding.standing is Standing.FLAKY):
        _show_finding(finding)
    checked = any(case.outcome in ("pass", "fail") for case in result.cases)
    for outcome in ("error", "not_run") if checked else ("error", "not_run", "unsupported"):
        _show_reasons(result, outcome)
    if checked:
        _show_declined(result)


def _show_profiles(result: ConformanceResult) -> None:
    profile_of = {requirement.id: requirement.profile for requirement in result.requirements}
    rows: list[list[str | int | Text]] = []
    verdicts = profile_verdicts(result)
    for profile, verdict in verdicts.items():
        standing = verdict.standing
        if outcomes := [
            str(case.outcome) for case in result.cases if profile_of[case.requirement] == profile
        ]:
            colour = "green" if standing.met else "red" if standing is ProfileStanding.NOT_MET else "yellow"
            rows.append([profile, Text(standing, colour), *map(outcomes.count, OUTCOMES)])
    show_table(["profile", "verdict", *OUTCOMES.values()], rows)
    for profile, verdict in verdicts.items():
        if verdict.exceptions:
            say(f"{profile}: {verdict}")


def _show_finding(finding: Finding) -> None:
    rule = finding.requirement
    failed = [case for case in finding.cases if case.outcome == "fail"]
    new = [case for case in failed if not case.known]
    case = (new or finding.cases)[0]  # a new failure is not to hide behind a known one
    standing = case_standing(case)
    kind = f"{standing}, and no promise is cited" if standing is Standing.DIFFERS else standing
    grave = new and (case.promised or rule.level == "must")
    known = f", {len(failed) - len(new)} of them known" if len(new) < len(failed) else ""
    say()
    say(f"{rule.id}: {case.message or 'passed this time'}", "bold red" if grave else "bold")
    label = f"A {breakdown_noun(case)} while checking that" if case.breakdown else "Rule:"
    say(f"  {label} a loader {rule.title} ({rule.level})")
    say(f"  Verdict: {kind}; {len(failed)} of {finding.decided} cases failed{known}")
    for line in particulars(case, rule.effect, "Smallest failing setup" if failed else "Setup"):
        say(line)


def _show_declined(result: ConformanceResult) -> None:
    """A fault that only these cases show has gone unseen, even where its requirement passes."""
    reasons = Counter(case.message for case in result.cases if case.outcome == "unsupported")
    if reasons:
        say()
        say(f"Not checked: {count(reasons.total(), 'unsupported case')}, mostly for these reasons:", "bold")
    for reason, times in reasons.most_common(_DECLINED_SHOWN):
        say(f"  {times:>3}  {reason}")


def _show_reasons(result: ConformanceResult, outcome: str) -> None:
    cases = sorted((case for case in result.cases if case.outcome == outcome), key=lambda case: case.message)
    groups = [list(group) for _, group in groupby(cases, key=lambda case: case.message)]
    if groups:
        say()
        say(f"{OUTCOMES[outcome].capitalize()}:", "bold")
    for first, *others in groups[:_REASONS_SHOWN]:
        say(f"  {first.id}{f' and {len(others)} more' if others else ''}: {first.message}")
    if len(groups) > _REASONS_SHOWN:
        say(f"  and {sum(map(len, groups[_REASONS_SHOWN:]))} more, which the result file lists")
