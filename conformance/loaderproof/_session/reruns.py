"""Run a failed case again, to tell a failure that always happens from an intermittent one."""

from loaderproof._session.evaluator import Evaluator
from loaderproof._suite.cases import Case
from loaderproof_reports._formats.conformance import CaseResult


class Reruns:
    """The nth reruns of all cases share their runs, as the first runs do."""

    def __init__(self, first: Evaluator, most: int) -> None:
        self._first, self._most = first, most
        self._rounds: list[Evaluator] = []
        self._confirmed: dict[str, CaseResult] = {}
        self._racy = False

    def confirm(self, case: Case) -> CaseResult:
        """The case's result. A failure keeps its outcome and evidence, however its reruns end."""
        if case.id not in self._confirmed:
            self._confirmed[case.id] = self._confirm(case)
        return self._confirmed[case.id].model_copy()

    def forget(self) -> None:
        """Drop the runs so far, and keep their results."""
        for evaluator in (self._first, *self._rounds):
            evaluator.harness.forget()

    def _confirm(self, case: Case) -> CaseResult:
        result, done = self._first.evaluate(case), 0
        blocker = self._first.blockers.get(case.id)
        if blocker is not None and self.confirm(blocker).intermittent:
            # The crash is reported, and a run that got past it can answer this case's own question.
            done = (
                next(n for n in range(self._most) if self._round(n).evaluate(blocker).outcome == "pass") + 1
            )
            result = self._round(done - 1).evaluate(case)
        if result.outcome != "fail":
            return result
        for number in range(done, done + self._most):
            if not result.passed_reruns and result.failed_reruns >= self._enough(result):
                break
            again = self._round(number).evaluate(case)
            result.passed_reruns += again.outcome == "pass"
            result.failed_reruns += again.outcome == "fail"
            result.seconds = round(result.seconds + again.seconds, 3)
        self._racy |= result.intermittent
        return result

    def _enough(self, result: CaseResult) -> int:
        """How many failed reruns confirm a failure. Hangs are often races, and races come in groups."""
        return self._most if self._racy else 2 if "stacks" in result.evidence else 1

    def _round(self, number: int) -> Evaluator:
        while len(self._rounds) <= number:
            self._rounds.append(Evaluator(self._first.harness.again()))
        return self._rounds[number]
