"""What a failure is called: confirmed or intermittent, and a broken promise or not."""

import re


def cases_of(user, name="toy"):
    return {case["id"]: case for case in user.result(name)["cases"]}


def test_a_loader_that_hangs_one_time_in_five_is_reported_with_its_rate(user):
    only = "--only", "CORE-01[]", "--only", "CORE-02[]"
    done = user.call("check", "--impl", "toys.py:Racy", *only, "--timeout-scale", "0.1")
    assert done.returncode == 1
    hung, blocked = cases_of(user).values()
    assert (hung["outcome"], hung["breakdown"]) == ("fail", "hung")
    assert "toys.py" in hung["evidence"]["stacks"]
    assert re.search(
        r"CORE-01: the loader hung while it was built, stuck in order \(toys.py:\d+\)", done.stdout
    )
    for words in ("Verdict: flaky", "intermittent, failed in 1 of 5 runs", "In training: The job hangs."):
        assert words in done.stdout
    assert blocked["outcome"] == "pass"
    assert (user.folder / "runs").read_text() == "....."


def test_only_a_cited_promise_is_broken(user):
    done = user.call("check", "--impl", "toys.py:Cites", "--only", "CORE-02")
    failed = [case for case in cases_of(user).values() if case["outcome"] == "fail"]
    assert {(case["promised"], case["source"], "batch_size" in case["params"]) for case in failed} == {
        (True, "https://example.org/order", False),
        (False, "https://example.org/batches", True),
    }
    for words in ("Verdict: broken promise", "confirmed, failed in 2 of 2", "Inherited from: another loader"):
        assert words in done.stdout


def test_a_limit_does_not_excuse_a_crash_of_what_is_promised(user):
    user.call("check", "--impl", "toys.py:CitesAndCrashes", "--only", "CORE-01[]", "--reruns", "0")
    (case,) = cases_of(user).values()
    assert [case[key] for key in ("promised", "source", "breakdown", "failed_reruns")] == [
        True,
        "promise",
        "raised",
        0,
    ]


def test_a_hang_in_saving_at_one_point_names_it_and_fails_only_the_case_that_needs_it(user):
    only = [f"--only={id}[shuffle=true,draws=true,cuts=10]" for id in ("CKPT-01", "CKPT-02")]
    user.call("check", "--impl", "toys.py:SavesOnlyOnceStarted", *only, "--reruns=0", "--timeout-scale=0.1")
    middle, edges = cases_of(user).values()
    assert (middle["outcome"], edges["outcome"]) == ("pass", "fail")
    assert "hung when it was asked for its state before the first step of epoch 0" in edges["message"]
