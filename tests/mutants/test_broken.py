import re
from pathlib import Path

import pytest

from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.target import Target
from loaderproof._session.evaluator import Evaluator
from loaderproof._spec import REQUIREMENTS
from loaderproof._suite.cases import catalogue
from tests.mutants.frame import CHOICE_VARIABLE, all_mutants

MUTANTS = all_mutants()
IN_CI = 1  # for each requirement; all of them would not fit its time


def marked(name):
    kin = [other for other, mutant in MUTANTS.items() if mutant.requirement == MUTANTS[name].requirement]
    kin.sort(key=lambda other: MUTANTS[other].adapter.__module__.endswith(".large"))  # these take longest
    return pytest.param(name, marks=[] if name in kin[:IN_CI] else [pytest.mark.exhaustive])


@pytest.fixture(scope="module")
def choice(tmp_path_factory):
    return tmp_path_factory.mktemp("mutants") / "chosen"


@pytest.fixture(scope="module")
def harness(choice):
    env = {CHOICE_VARIABLE: str(choice), "PYTHONPATH": str(Path(__file__).parents[2])}
    with Harness(Target("tests.mutants.frame:Chosen", env=env)) as harness:
        yield harness


def test_every_requirement_has_a_mutant():
    assert set(REQUIREMENTS) == {mutant.requirement for mutant in MUTANTS.values()}


@pytest.mark.parametrize("name", [marked(name) for name in MUTANTS])
def test_mutant_fails_its_requirement_alone(name, harness, choice):
    mutant = MUTANTS[name]
    choice.write_text(name)
    harness.forget()
    harness.timeout_scale = 0.3 if mutant.hangs else 1.0
    evaluator, seen = Evaluator(harness), []
    cases = [case for case in catalogue() if case.requirement.id == mutant.requirement]
    for case in sorted(
        cases, key=lambda case: (mutant.first not in case.id, not case.quick, case.scenario.cost)
    ):
        result = evaluator.evaluate(case)
        assert result.outcome != "error", result.evidence["traceback"]
        if result.outcome == "fail" and re.search(mutant.says, result.message):
            return
        seen.append(f"{case.id}: {result.outcome} {result.message}")
    pytest.fail(f"no finding says {mutant.says!r}:\n" + "\n".join(seen))
