import pytest

from loaderproof_reports._analysis.verdict import (
    case_standing,
    findings,
    profile_standings,
    profile_verdicts,
    unexpected_failures,
)
from loaderproof_reports._formats.conformance import RequirementInfo
from tests.reports.synthetic import case, checked


@pytest.mark.parametrize(
    ("outcome", "fields", "standing"),
    [
        ("pass", {}, "pass"),
        ("pass", {"flaky": True}, "flaky"),
        ("fail", {"source": "docs"}, "broken promise"),
        ("fail", {"source": "docs", "known": True}, "broken promise"),
        ("fail", {"source": "docs", "failed_reruns": 1}, "broken promise"),
        ("fail", {"source": "docs", "passed_reruns": 1}, "flaky"),
        ("fail", {"source": "docs", "promised": False}, "stated limit"),
        ("fail", {}, "differs from the rule"),
        ("fail", {"promised": False}, "differs from the rule"),
        ("fail", {"flaky": True}, "flaky"),
        ("unsupported", {"flaky": True}, "unsupported"),
        ("not_run", {}, "not run"),
        ("error", {}, "error"),
    ],
)
def test_standing_of_a_case(outcome, fields, standing):
    assert case_standing(case("CORE-01", outcome, **fields)) == standing


@pytest.mark.parametrize(
    ("outcomes", "fields", "standing"),
    [
        (["pass", "pass"], {}, "met"),
        (["pass", "unsupported"], {}, "met"),
        (["unsupported", "unsupported"], {}, "unsupported"),
        (["pass", "fail"], {}, "not met"),
        (["pass", "fail"], {"known": True}, "not met"),
        (["pass", "fail"], {"promised": False}, "not met"),
        (["pass"], {"flaky": True}, "not met"),
        (["fail", "not_run"], {}, "not met"),
        (["pass", "not_run"], {}, "not fully run"),
        (["pass", "error"], {}, "not fully run"),
    ],
)
def test_standing_of_a_profile(outcomes, fields, standing):
    cases = [case("CORE-01", outcome, {"size": at}, **fields) for at, outcome in enumerate(outcomes)]
    assert profile_standings(checked(*cases)) == {"core": standing, "distributed": "met"}


@pytest.mark.parametrize(
    ("outcomes", "words"),
    [
        ({"SHARD-06": "ff"}, "met, except SHARD-06"),
        ({"SHARD-02": "pppf"}, "met, except SHARD-02"),
        ({"SHARD-11": "u"}, "met, except SHARD-11 (not in the recipe)"),
        ({"SHARD-06": "f", "SHARD-11": "u"}, "met, except SHARD-06, and SHARD-11 (not in the recipe)"),
        ({"SHARD-01": "ppf"}, "not met"),
        ({"SHARD-01": "pppL"}, "not met"),
        ({"SHARD-01": "pppfn"}, "not met"),
        ({"SHARD-06": "f", "SHARD-01": "n"}, "not fully run"),
        ({"SHARD-06": "f", "SHARD-01": "pb"}, "met, except SHARD-06"),
        ({"SHARD-06": "f", "SHARD-01": "b"}, "not fully run"),
        ({"SHARD-06": "f", "SHARD-02": "pppf", "SHARD-11": "u"}, "not met"),
        ({"SHARD-01": "u", "SHARD-02": "u", "SHARD-03": "u"}, "unsupported"),
        ({"SHARD-11": "u", "SHARD-01": "n"}, "not fully run"),
    ],
)
def test_only_edge_cases_and_missing_features_are_exceptions(outcomes, words):
    names = {"p": "pass", "f": "fail", "u": "unsupported", "n": "not_run", "L": "fail", "b": "not_run"}
    blocked = "blocked by the failure of SHARD-06[size=1]: it raised"
    result, ids = checked(), [f"SHARD-{number:02}" for number in (1, 2, 3, 6, 11)]
    result.requirements = [RequirementInfo(id=id, level="must", profile="ranks", title="") for id in ids]
    result.cases = [
        case(id, names[letter], {"size": 10**6 if letter == "L" else at}, message=blocked * (letter == "b"))
        for id in ids
        for at, letter in enumerate(outcomes.get(id, "p"))
    ]
    verdict = profile_verdicts(result)["ranks"]
    assert (str(verdict), verdict.standing.met) == (words, False)


def test_a_failed_should_leaves_the_profile_met():
    assert profile_standings(checked(case("SHARD-05", "fail")))["distributed"] == "met"


def test_what_was_not_run_certifies_nothing():
    assert profile_standings(checked(case("CORE-01"), fill=False)) == {
        "core": "not fully run",
        "distributed": "not run",
    }
    assert profile_standings(checked(complete=False))["core"] == "not fully run"
    assert profile_standings(checked(selection={"quick": True}))["core"] == "met on the quick cases"


@pytest.mark.parametrize(
    ("only", "standing"), [(["SHARD"], "met"), (["SHARD-02"], "met"), (["SHARD-02[size=8]"], "not fully run")]
)
def test_one_picked_case_does_not_stand_for_its_requirement(only, standing):
    result = checked(case("SHARD-02", params={"size": 8}), fill=False, selection={"only": only})
    assert profile_standings(result)["distributed"] == standing


def test_a_finding_leads_with_the_smallest_broken_promise():
    def failure(size, workers, **fields):
        scale = {"world_size": 2, "workers": workers, "size": size}
        return case(
            "CORE-01",
            "fail",
            {"label": f"{size}/{workers}"},
            evidence={"setup": scale},
            source="docs",
            **fields,
        )

    result = checked(
        failure(200, 1), failure(8, 3), failure(1, 0, promised=False), failure(17, 1), case("CORE-01")
    )
    (finding,) = findings(result)
    assert [failed.params["label"] for failed in finding.cases] == ["17/1", "200/1", "8/3", "1/0"]
    assert (finding.standing, finding.decided) == ("broken promise", 5)


@pytest.mark.parametrize(
    ("requirement", "fields", "fails_the_run"),
    [
        ("CORE-01", {"promised": False}, True),
        ("SHARD-05", {"promised": True}, True),
        ("SHARD-05", {"promised": False}, False),
        ("CORE-01", {"known": True}, False),
        ("CORE-01", {"flaky": True}, False),
        ("CORE-01", {"passed_reruns": 4}, True),
    ],
)
def test_which_failures_fail_a_run(requirement, fields, fails_the_run):
    assert bool(unexpected_failures(checked(case(requirement, "fail", **fields)))) is fails_the_run
