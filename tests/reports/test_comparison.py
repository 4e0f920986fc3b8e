import pytest

from loaderproof_reports import InputError, compare
from tests.reports.synthetic import case, checked, lost_samples, save, timed

RATES = {"torch": 100, "mine": 1000}


@pytest.fixture
def between(tmp_path):
    def changes(old, new):
        olds = old if isinstance(old, list) else [old]
        comparison = compare(save(tmp_path / "old", *olds), save(tmp_path / "new", new))
        assert comparison.regression == ("**Regression.**" in comparison.markdown)
        return [(change.section, change.regression) for change in comparison.changes]

    return changes


def test_between_explorations_only_a_requirement_that_newly_fails_counts(between):
    def explored(day, *cases):
        result = checked(*cases, day=day)
        result.selection = {"explore": 9, "seed": day}
        return result

    both = case("CORE-01", "pass")
    old = explored(0, both, case("CORE-01", "pass", {"size": 1}), case("SHARD-02", "fail", {"size": 2}))
    new = explored(1, both, case("CORE-01", "fail", {"size": 3}), case("SHARD-02", "fail", {"size": 4}))
    assert between(old, new) == [("New failures", True)]


@pytest.mark.parametrize(
    ("old", "new", "fields", "expected"),
    [
        ("pass", "pass", {}, []),
        ("fail", "fail", {}, []),
        ("unsupported", "pass", {}, []),
        ("pass", "fail", {}, [("New failures", True)]),
        ("pass", "fail", {"known": True}, [("New failures", True)]),
        ("pass", "fail", {"flaky": True}, [("Flaky", False)]),
        ("unsupported", "fail", {}, [("New failures", True)]),
        ("not_run", "fail", {"known": True}, [("New failures", False)]),
        ("fail", "pass", {}, [("Fixed", False)]),
        ("fail", "pass", {"flaky": True}, [("Flaky", False)]),
        ("pass", "unsupported", {}, [("Became unsupported", True)]),
        ("fail", "unsupported", {}, [("Became unsupported", False)]),
        ("pass", "error", {}, [("No longer checked", True)]),
    ],
)
def test_changes_of_a_case(between, old, new, fields, expected):
    assert (
        between(checked(case("CORE-01", old)), checked(case("CORE-01", new, **fields), version="2", day=1))
        == expected
    )


@pytest.mark.parametrize(("selection", "regression"), [({}, True), ({"quick": True}, False)])
def test_a_case_that_comes_or_goes_counts_only_if_both_runs_selected_it(between, selection, regression):
    both = case("CORE-01")
    old, new = checked(both, case("CORE-01", params={"size": 1})), checked(both, day=1, selection=selection)
    assert between(old, new) == [("Vanished", regression)]
    old, new = checked(both, selection=selection), checked(both, case("CORE-01", "fail", {"size": 1}), day=1)
    assert between(old, new) == [("New failures", regression)]


def test_each_version_is_compared_with_itself(between):
    olds = [checked(version="2"), checked(case("CORE-01", "fail"), version="1")]
    assert between(olds, checked(case("CORE-01", "fail"), version="1", day=1)) == []


def test_an_implementation_that_is_gone_is_listed(between):
    assert between([checked(), checked(name="other")], checked(day=1)) == [("Vanished", False)]


def test_ten_comparisons_of_unchanged_code_raise_no_alarm(tmp_path):
    def run(day):
        load_of_the_host = 1 + day % 3 / 2
        rates = {
            name: rate / load_of_the_host for name, rate in {**RATES, "a": 50, "b": 200, "c": 70}.items()
        }
        result = timed(rates, day=day, noise=0.08, workloads=tuple("abcdefg"), workers=(1, 2, 4))
        return save(tmp_path / str(day), checked(lost_samples(), day=day), result)

    runs = [run(day) for day in range(11)]
    assert [compare(runs[day], runs[day + 1]).regression for day in range(10)] == [False] * 10


@pytest.mark.parametrize("rounds", [5, 7])
@pytest.mark.parametrize("rate", [700, 1000 / 1.3])
def test_a_slowdown_of_30_percent_raises_one(between, rate, rounds):
    old, new = (
        timed(rates, day=day, noise=0.03, rounds=rounds)
        for day, rates in enumerate([RATES, RATES | {"mine": rate}])
    )
    assert between(old, new) == [("Slower", True)]


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ({"torch": 100, "mine": 900}, []),
        ({"torch": 100, "mine": 2000}, [("Faster", False)]),
        ({"torch": 50, "mine": 500}, [("Drift of the baseline", False)]),
        ({"torch": 200, "mine": 1000}, [("Drift of the baseline", False), ("Slower", True)]),
        ({"mine": 500}, [("Slower", True), ("Vanished", False)]),
    ],
)
def test_speed_is_judged_against_the_baseline_of_its_run(between, rates, expected):
    assert between(timed(RATES, noise=0.01), timed(rates, day=1, noise=0.01)) == expected


def test_a_faster_release_of_the_baseline_accuses_nobody(between):
    new = timed({"torch": 200, "mine": 1000}, day=1, noise=0.01)
    new.measurements[0].version = "2.0"
    assert between(timed(RATES, noise=0.01), new) == [("Drift of the baseline", False)] * 2


def test_a_threshold_alone_raises_no_alarm(between):
    slower = RATES | {"mine": 500}
    assert between(timed(RATES, rounds=3), timed(slower, day=1, rounds=3)) == [("Too noisy to tell", False)]


def test_memory_is_listed_without_an_alarm(between):
    old, new = (timed(RATES, day=day, noise=0.01, every_metric=True) for day in range(2))
    new.measurements[1].rounds["peak_pss"] = [5000] * 7
    assert between(old, new) == [("Start-up and memory", False)]


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ("hang", ("New failures", True)),
        ("wrong_checksum", ("New failures", True)),
        ("error", ("No longer checked", False)),
    ],
)
def test_a_benchmark_that_stops_working(between, status, expected):
    new = timed(RATES, day=1)
    new.measurements[1].status = status
    assert between(timed(RATES), new) == [expected]


@pytest.mark.parametrize("other", [{"machine": "host-b"}, {"settings": {"quick": True}}])
def test_nothing_comparable_is_an_error_and_no_pass(between, other):
    with pytest.raises(InputError, match="Speed is not compared"):
        between(timed(RATES), timed(RATES, day=1, **other))


def test_a_run_agrees_with_itself(tmp_path):
    run = save(tmp_path, checked(lost_samples()), timed(RATES, noise=0.2))
    assert compare(run, run).changes == []


def test_a_slower_resume_is_a_regression(between):
    old, new = timed({"mine": 1}), timed({"mine": 1}, day=1)
    old.measurements[0].rounds, new.measurements[0].rounds = (
        {"first_batch": [1] * 7},
        {"first_batch": [2] * 7},
    )
    assert between(old, new) == [("Slower", True)]
