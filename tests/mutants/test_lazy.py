from pathlib import Path

import pytest

from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.target import Target
from loaderproof._session.evaluator import Evaluator
from loaderproof._suite.cases import catalogue

# One batch can be all of a tiny dataset. New interpreters take long, and add nothing here.
CASES = [
    case
    for case in catalogue()
    if case.scenario.size > 4 * (case.scenario.batch_size or 1) * case.scenario.ranks
    and case.scenario.cost < 1
]
EXCUSED_BY_AN_ERROR = (
    "FAULT-01",
    "FAULT-02",
    "FAULT-03",
    "FAULT-04",
    "FAULT-05",
    "FAULT-06",
    "MP-07",
    "SHARD-07",
    "CKPT-06",
    "ELASTIC-03",
)


def passed(loader, cases):
    target = Target(f"tests.mutants.lazy:{loader}", env={"PYTHONPATH": str(Path(__file__).parents[2])})
    with Harness(target) as harness:
        results = list(map(Evaluator(harness).evaluate, cases))
    assert [f"{each.id} {each.message}" for each in results if each.outcome == "error"] == []
    return [each.id for each in results if each.outcome == "pass"]


def test_an_error_is_no_refusal_from_a_loader_that_always_raises_one():
    cases = [case for case in CASES if case.quick and case.requirement.id in EXCUSED_BY_AN_ERROR]
    assert passed("RaisesAtTheEnd", cases) == []


@pytest.mark.exhaustive
@pytest.mark.parametrize("loader", ["DeliversOneBatch", "AlwaysRaises"])
def test_a_lazy_loader_passes_nothing(loader):
    assert passed(loader, CASES) == []
