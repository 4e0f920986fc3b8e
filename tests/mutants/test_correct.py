from pathlib import Path

import pytest

from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.target import Target
from loaderproof._session.evaluator import Evaluator
from loaderproof._suite.cases import catalogue


def harness_of(loader, **options):
    env = {"PYTHONPATH": str(Path(__file__).parents[2])}
    return Harness(Target(f"tests.mutants.correct.{loader}", env=env), **options)


def result_of(loader, id, **options):
    with harness_of(f"unusual:{loader}", **options) as harness:
        return Evaluator(harness).evaluate(next(case for case in catalogue() if case.id == id))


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
    with harness_of(loader) as harness:
        evaluator = Evaluator(harness)
        cases = evaluator.quick_cases(catalogue()) if extent == "quick" else catalogue()
        results = [evaluator.evaluate(case) for case in cases]
    wrong = [f"{r.id}: {r.outcome}, {r.message}" for r in results if r.outcome not in ("pass", "unsupported")]
    assert not wrong, "\n".join(wrong)
    passed = {result.requirement.partition("-")[0] for result in results if result.outcome == "pass"}
    others = {case.requirement.area for case in cases} - {"PARITY", "API", "PACK"}
    assert passed == ({"PACK"} if "Token" in loader else others)


@pytest.mark.parametrize(
    ("loader", "id", "outcome"),
    [
        ("Collective", "CKPT-01[ranks=3,shuffle=true,cuts=3]", "pass"),
        (
            "Collective",
            "CKPT-12[size=48,ranks=2,batch_size=4,shuffle=true,epochs=1,feature=evaluation]",
            "unsupported",
        ),
        ("UndeclaredCollective", "CKPT-01[ranks=3,shuffle=true,cuts=3]", "fail"),
        ("CrashOnCtrlC", "FAULT-07[ranks=2,workers=1,moment=waiting,closes=true]", "pass"),
        ("BoundedState", "CKPT-08[shuffle=true]", "pass"),
        ("BoundedCache", "RES-05[workers=0]", "pass"),
        pytest.param("LargeGroups", "MP-04[workers=8]", "pass", marks=pytest.mark.exhaustive),
    ],
)
def test_an_unusual_trait_is_no_fault(loader, id, outcome):
    result = result_of(loader, id)
    assert result.outcome == outcome, result.message
    assert ("Promises.collective_state" in result.message) == (outcome == "fail")


def test_a_declared_wait_that_is_longer_than_the_deadline_is_no_hang():
    result = result_of("Pause", "CORE-01", timeout_scale=0.1)
    assert result.outcome == "pass", result.message
