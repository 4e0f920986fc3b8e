import re
from pathlib import Path

import pytest

from loaderproof.cases import catalogue
from loaderproof.examiner import Examiner
from loaderproof.runner.lab import Lab
from loaderproof.runner.target import Target
from loaderproof.spec import REQUIREMENTS
from tests.mutants.frame import CHOICE_VARIABLE, all_mutants

MUTANTS = all_mutants()
IN_CI = 1  # for each requirement; all of them would not fit its time


def marked(name):
    kin = [other for other, mutant in MUTANTS.items() if mutant.requirement == MUTANTS[name].requirement]
    return pytest.param(name, marks=[] if name in kin[:IN_CI] else [pytest.mark.exhaustive])


@pytest.fixture(scope="module")
def choice(tmp_path_factory):
    return tmp_path_factory.mktemp("mutants") / "chosen"


@pytest.fixture(scope="module")
def lab(choice):
    env = {CHOICE_VARIABLE: str(choice), "PYTHONPATH": str(Path(__file__).parents[2])}
    with Lab(Target("tests.mutants.frame:Chosen", env=env)) as lab:
        yield lab


def test_every_requirement_has_a_mutant():
    assert set(REQUIREMENTS) == {mutant.requirement for mutant in MUTANTS.values()}


@pytest.mark.parametrize("name", [marked(name) for name in MUTANTS])
def test_mutant_fails_its_requirement_alone(name, lab, choice):
    mutant = MUTANTS[name]
    choice.write_text(name)
    lab.forget()
    lab.timeout_scale = 0.3 if mutant.hangs else 1.0
    examiner, seen = Examiner(lab), []
    cases = [case for case in catalogue() if case.requirement.id == mutant.requirement]
    for case in sorted(cases, key=lambda case: (not case.quick, case.scenario.cost)):
        result = examiner.judge(case)
        assert result.outcome != "error", result.evidence["traceback"]
        if result.outcome == "fail" and re.search(mutant.says, result.message):
            return
        seen.append(f"{case.id}: {result.outcome} {result.message}")
    pytest.fail(f"no finding says {mutant.says!r}:\n" + "\n".join(seen))
