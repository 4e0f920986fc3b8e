from pathlib import Path

import pytest

from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.target import Target
from loaderproof._session.evaluator import Evaluator
from loaderproof._suite.cases import catalogue


@pytest.mark.parametrize("extent", ["quick", pytest.param("whole", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    "loader",
    [
        pytest.param("processes:ProcessLoader", marks=pytest.mark.exhaustive),
        "threads:ThreadLoader",
        "packing:TokenLoader",
    ],
)
def test_correct_loader_is_not_accused(loader, extent):
    env = {"PYTHONPATH": str(Path(__file__).parents[2])}
    with Harness(Target(f"tests.mutants.correct.{loader}", env=env)) as harness:
        evaluator = Evaluator(harness)
        cases = evaluator.quick_cases(catalogue()) if extent == "quick" else catalogue()
        results = [evaluator.evaluate(case) for case in cases]
    wrong = [f"{r.id}: {r.outcome}, {r.message}" for r in results if r.outcome not in ("pass", "unsupported")]
    assert not wrong, "\n".join(wrong)
    passed = {result.requirement.partition("-")[0] for result in results if result.outcome == "pass"}
    others = {case.requirement.area for case in cases} - {"PARITY", "API", "PACK"}
    assert passed == ({"PACK"} if "Token" in loader else others)
