"""One implementation under test: its verdicts, read against its known failures, as pytest outcomes."""

import contextlib
from collections.abc import Callable, Iterable, Sequence

import pytest

from loaderproof._contract import Unsupported
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.errors import HarnessError
from loaderproof._session.evaluator import Evaluator
from loaderproof._session.known import Entry, entry_for
from loaderproof._session.reruns import Reruns
from loaderproof._session.wording import describe_case
from loaderproof._spec import REQUIREMENTS
from loaderproof._suite.cases import Case
from loaderproof_reports._formats.conformance import CaseResult
from loaderproof_reports._text import nearest


class CheckSession:
    def __init__(self, harness: Harness, entries: Sequence[Entry] = (), reruns: int = 0) -> None:
        self.evaluator = Evaluator(harness)
        self._reruns = Reruns(self.evaluator, reruns)
        self.selected: set[Case] = set()
        """The cases to check. Any other is skipped."""
        self.on_result: Callable[[CaseResult], None] = lambda result: None
        self.stale: list[Entry] = []
        """The entries that were found to fail no more."""
        self._entries = entries

    def settle(self, case: Case, request: pytest.FixtureRequest) -> None:
        """Check the case, and end its test accordingly."""
        __tracebackhide__ = True
        if case not in self.selected:
            pytest.skip("not among the quick cases")
        result = self.evaluate(case)
        if (blocker := self.evaluator.blockers.get(case.id)) is not None:
            failure = self.evaluate(blocker)
            if blocker not in self.selected or not _will_run(blocker, request):
                case, result = blocker, failure  # no test of its own reports it
        if result.outcome == "pass":
            if stale := [entry for entry in self._entries if case in entry.cases and self._is_stale(entry)]:
                self.stale += [entry for entry in stale if entry not in self.stale]
                pytest.fail(f"[XPASS(strict)] {stale[0].stale_message}", pytrace=False)
        elif result.outcome in ("unsupported", "not_run"):
            pytest.skip(f"{result.outcome.replace('_', ' ')}: {result.message}")
        elif excuse := excuse_for(result):
            pytest.xfail(excuse)
        else:
            pytest.fail(describe_case(result), pytrace=False)

    def unknown_ids(self, cases: Iterable[Case]) -> list[str]:
        """A warning for each id in the adapter's `limits` and `guarantees` that names no requirement."""
        unknown: dict[str, str] = {}
        for case in cases:
            with contextlib.suppress(Unsupported, HarnessError):
                promises = self.evaluator.harness.promises(case.scenario)
                for field in ("limits", "guarantees", "inherited"):
                    unknown |= {str(id): field for id in getattr(promises, field) if id not in REQUIREMENTS}
        valid = list(REQUIREMENTS)
        return [
            f"The adapter's {field} name {id!r}, which is no requirement{nearest(id.upper(), valid)}"
            for id, field in unknown.items()
        ]

    def evaluate(self, case: Case) -> CaseResult:
        result = self.evaluator.evaluate(case)
        if entry := entry_for(case, self._entries):
            entry.mark(result)
        if not result.known:
            if result.outcome == "fail":
                self.on_result(result)  # now, so that an interruption of the reruns does not lose it
            result = self._reruns.confirm(case)
            if entry:
                entry.mark(result)
        self.on_result(result)
        return result

    def forget_runs(self) -> None:
        self._reruns.forget()

    def _is_stale(self, entry: Entry) -> bool:
        """Asked once a case of the entry has passed. The answer does not depend on the selection."""
        cheapest_first = sorted(entry.cases, key=lambda case: (case not in self.selected, case.scenario.cost))
        outcomes = (self.evaluator.evaluate(case).outcome for case in cheapest_first)
        return not entry.flaky and not any(outcome in ("fail", "error") for outcome in outcomes)


def excuse_for(result: CaseResult) -> str:
    """Why a failure does not fail the run, or nothing."""
    if result.outcome != "fail":
        return ""
    if result.known or result.flaky:
        return f"{'flaky' if result.flaky else 'known failure'}: {result.known_reason or result.message}"
    if not result.promised and REQUIREMENTS[result.requirement].level == "should":
        return f"never promised: {result.message}"
    return ""


def case_of(item: pytest.Item) -> Case | None:
    case = item.callspec.params.get("case") if hasattr(item, "callspec") else None
    return case if isinstance(case, Case) else None


def _will_run(case: Case, request: pytest.FixtureRequest) -> bool:
    """Whether `-k` and the like left the case's test for this implementation."""
    return any(
        case_of(item) is case and getattr(item, "cls", None) is request.cls for item in request.session.items
    )
