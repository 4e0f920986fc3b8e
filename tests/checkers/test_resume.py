import pytest

from loaderproof._checkers.delivery import Tolerance, stated_tolerance
from loaderproof._checkers.elastic import committed_by, launcher_failed, same_global_batches
from loaderproof._checkers.resume import (
    Resumption,
    begins,
    committed,
    each_sample_once,
    refused,
    same_random_numbers,
    same_steps,
    usual_tolerance,
)
from loaderproof._checkers.state import does_not_grow, loads_safely, skips_cheaply
from loaderproof._contract import Promises
from loaderproof._history import Breakdown, History
from loaderproof._history.epochs import ProbedEpoch
from loaderproof._history.events import Raised, Sample, Step
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.restart import LifeBegan, LifeEnded, Restart
from loaderproof._scenarios.resume import Weighed
from tests.checkers.built import reads

SIX = Scenario(size=6)


def one_epoch(ids, epoch=0, rank=0):
    return ProbedEpoch(
        rank=rank, number=epoch, steps=[Step([Sample(each, random=(1, 2, 3))]) for each in ids]
    )


def resumption(*attempts):
    return Resumption(SIX, [[one_epoch(ids)] for ids in attempts], "resumed")


def messages(findings):
    return [finding.message for finding in findings]


@pytest.mark.parametrize(
    ("attempts", "tolerance", "said"),
    [
        (([0, 1], [2, 3, 4, 5]), Tolerance(), None),
        (([0, 1], [], [5, 4, 3, 2]), Tolerance(), None),
        (([0, 1], [3, 4, 5]), Tolerance(), "sample 2 was never delivered"),
        (([0, 1], [3, 4, 5]), Tolerance(lost=1), None),
        (([0, 1], [3, 4, 5]), Tolerance(repeated=1), "sample 2 was never delivered"),
        (([0, 1], [1, 2, 3, 4, 5]), Tolerance(repeated=1), None),
        (([0, 1], [1, 1, 2, 3, 4, 5]), Tolerance(repeated=1), "sample 1 was delivered more than once"),
        (([0, 1], [2, 3, 4, 5, 9]), Tolerance(1, 1), "sample 9 was delivered though not in the data"),
        (
            ([0, 1], range(6)),
            Tolerance(),
            "the epoch began again: all 6 samples came, after 2 had been delivered",
        ),
        (([], []), Tolerance(), "the whole epoch was skipped"),
    ],
)
def test_the_jobs_together_deliver_each_sample_once(attempts, tolerance, said):
    found = messages(each_sample_once(resumption(*attempts), [0], range(6), tolerance))
    assert found == ([f"resumed, {said} (no workers, epoch 0)"] if said else [])


def test_the_evidence_tells_the_jobs_apart():
    (finding,) = each_sample_once(resumption([0, 1], [1, 3, 4, 5]), [0], range(6), Tolerance())
    shares = {"job 1, rank 0": [0, 1], "job 2, rank 0": [1, 3, 4, 5]}
    assert finding.evidence == {"shares": shares, "lost": [2], "repeated": [1]}


def test_tolerance_is_what_is_stated_or_happens_anyway():
    three = Scenario(size=6, ranks=3)
    assert stated_tolerance(three, Promises(tail="drop")) == Tolerance(lost=2)
    assert stated_tolerance(three, Promises(tail="pad", tail_bound=1)) == Tolerance(repeated=1)
    assert stated_tolerance(three, Promises()) == stated_tolerance(SIX, Promises(tail="drop")) == Tolerance()
    events = reads([[0, 1, 2, 3]]) + reads([[0, 0, 1, 2, 3, 4, 5]], epoch=1)
    assert usual_tolerance(History(SIX, Promises(), events)) == Tolerance(lost=2, repeated=1)


@pytest.mark.parametrize(
    ("rest", "said"),
    [
        ([2, 3], None),
        ([3, 2], "step 3 gave 3 where the uninterrupted run gives 2"),
        ([2], "step 4 gave nothing where the uninterrupted run gives 3"),
        ([2, 3, 4], "step 5 gave 4 where the uninterrupted run gives nothing"),
    ],
)
def test_the_first_step_that_differs_is_named(rest, said):
    found = messages(same_steps(resumption([0, 1], rest), [0], [one_epoch(range(4))]))
    assert found == ([f"resumed, {said} (no workers, epoch 0)"] if said else [])


def test_the_generator_whose_draws_differ_is_named():
    resumed, whole = resumption([0], [1]), [one_epoch([0, 1])]
    assert not messages(same_random_numbers(resumed, [0], whole))
    resumed.attempts[1][0].steps[0] = Step([Sample(1, random=(1, 9, 3))])
    (message,) = messages(same_random_numbers(resumed, [0], whole))
    assert "sample 1 of step 2 got other random numbers from numpy than" in message


def test_a_checkpoint_commits_only_the_steps_before_it():
    whole = [one_epoch(range(3), epoch) for epoch in range(3)]
    assert [each.ids for each in committed(whole, 1, 2)] == [[0, 1, 2], [0, 1]]
    assert [each.ids for each in committed(whole, 0, None)] == [[0, 1, 2]]
    assert begins(whole, committed(whole, 1, 2))
    assert not begins(whole, [one_epoch([1])])


def test_a_life_commits_what_its_checkpoint_covers():
    steps = [[0], [1], [2], [3]]
    events = [*reads(steps, loader="life 0"), *reads(steps, epoch=1, loader="life 1")]
    assert [each.ids for each in committed_by(History(Restart(), Promises(), events), 1)] == [[0, 1]]


@pytest.mark.parametrize(
    ("kind", "error", "delivering_rank", "expected"),
    [
        ("raised", "ValueError", None, True),
        ("raised", "ValueError", 1, True),
        ("raised", "ValueError", 0, False),
        ("raised", "Misdelivery", None, False),
        ("hung", "ValueError", None, False),
    ],
)
def test_a_refusal_is_an_exception_before_any_batch(kind, error, delivering_rank, expected):
    events = [] if delivering_rank is None else reads([[0]], rank=delivering_rank)
    events.append(Raised(error, rank=0))
    assert refused(History(SIX, Promises(), events, Breakdown(kind, ""))) is expected


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([], True),
        ([LifeBegan()], False),
        ([LifeBegan(), LifeEnded()], True),
        ([LifeBegan(), LifeEnded(), LifeBegan()], False),
    ],
)
def test_a_breakdown_between_lives_is_the_launchers(events, expected):
    assert launcher_failed(History(Restart(), Promises(), events, Breakdown("hung", ""))) is expected
    assert not launcher_failed(History(Restart(), Promises(), events))


def weighed(size, *sizes, refusal=None):
    events = [Weighed(each, refusal) for each in sizes]
    return History(Scenario(size=size), Promises(), events)


def test_a_state_loads_safely_and_does_not_grow():
    assert not messages(loads_safely(weighed(10, 100)))
    assert len(messages(loads_safely(weighed(10, 100, 100, refusal="unsupported global")))) == 1
    assert not messages(does_not_grow(weighed(10, 500_000), weighed(30, 505_000)))
    grown = messages(does_not_grow(weighed(10, 100, 1500), weighed(30, 4500, 100)))
    assert grown == ["the state takes 1,500 bytes for 10 samples and 4,500 for 30"]


def test_a_resume_may_transform_a_little_again_and_read_ahead():
    skipped = range(8)
    assert not messages(skips_cheaply(skipped, [4, 5, 6, 7, 8, 9]))
    assert not messages(skips_cheaply(skipped, [8, 9, *range(10)]))
    found = messages(skips_cheaply(skipped, [3, 4, 5, 8, 6, 7, 9]))
    assert found == ["to skip 8 samples, the resume transformed 5 of them again"]


def test_global_batches_are_compared_as_sets_and_without_the_tail():
    alone = History(Scenario(size=5, batch_size=2), Promises(), reads([[0, 1], [2, 3], [4]]))

    def shared(first, second):
        events = reads(first) + reads(second, rank=1)
        return History(Scenario(size=5, ranks=2, batch_size=1), Promises(), events)

    assert not messages(same_global_batches(alone, shared([[1], [2]], [[0], [3]])))
    assert messages(same_global_batches(alone, shared([[0], [2]], [[1], [4]]))) == [
        "step 2 of epoch 0 holds 2 and 3 on 1 rank with batches of 2, "
        "but 2 and 4 on 2 ranks with batches of 1"
    ]
