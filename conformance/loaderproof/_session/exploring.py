"""`check --explore`: check random setups, and shrink the first failure of each requirement."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from random import Random

from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.restarts import Restarts
from loaderproof._session.session import CheckSession
from loaderproof._session.wording import LONG_EVIDENCE
from loaderproof._suite.cases import Case
from loaderproof._suite.generated.cases import SECOND_RUNS, generated_case, requirements_of
from loaderproof._suite.generated.drawing import draw
from loaderproof._suite.generated.shrinking import shrink
from loaderproof._util.terminal import note
from loaderproof_reports._formats.conformance import CaseResult

_DRAWS = 300  # for each setup, to find one that is selected and that the loader supports
_SHRINK_SECONDS = 300.0  # each hang takes ten of them
_REPORT_EVERY = 25


@dataclass
class Exploration:
    session: CheckSession
    requirements: Collection[str]
    quick: bool
    _shrunk: set[str] = field(default_factory=set)

    def run(self, setups: int, seed: int) -> None:
        for number in range(1, setups + 1):
            # A setup depends on the seed and its number alone, and not on what the earlier ones showed.
            self._check(self._draw(Random(f"{seed} {number}")))
            if number % _REPORT_EVERY == 0 or number == setups:
                note(f"[{number:>{len(str(setups))}}/{setups}] setups explored")

    def _draw(self, random: Random) -> list[Case]:
        cases: list[Case] = []
        for _ in range(_DRAWS):
            job = draw(random, quick=self.quick)
            spared = {id for group in SECOND_RUNS if random.random() < 0.6 for id in group}
            if ids := [id for id in requirements_of(job) if id in self.requirements and id not in spared]:
                cases = [generated_case(id, job) for id in ids]
                if self.session.evaluator.supports(cases[0]):
                    break
        return cases

    def _check(self, cases: list[Case]) -> None:
        for case in cases:
            result = self.session.evaluate(case)
            if result.outcome == "fail":
                if not (
                    result.known or result.flaky or result.intermittent or case.requirement.id in self._shrunk
                ):
                    self._shrink(case, result)
                # The other cases would only tell of the same crash, or of the same wrong resume.
                if _crashed(result) or isinstance(case.scenario, Restarts):
                    break
        self.session.forget_runs()

    def _shrink(self, case: Case, found: CaseResult) -> None:
        id, evaluator = case.requirement.id, self.session.evaluator
        self._shrunk.add(id)
        note(f"{case.id} failed; shrinking it", "red")
        deadline = time.monotonic() + _SHRINK_SECONDS * evaluator.harness.timeout_scale

        def fails(job: Scenario) -> bool:
            if time.monotonic() > deadline or id not in requirements_of(job):
                return False
            self.session.forget_runs()
            result = evaluator.evaluate(generated_case(id, job))
            return result.outcome == "fail" and _crashed(result) == _crashed(found)

        smallest = self.session.evaluate(generated_case(id, shrink(case.scenario, fails)))
        stopped = ", when the time for shrinking was up" if time.monotonic() > deadline else ""
        note(f"Shrunk to {smallest.id}{stopped}", "red")


def _crashed(result: CaseResult) -> bool:
    return any(key in result.evidence for key in LONG_EVIDENCE)
