"""The checkers of PARITY and API, on observations made by hand."""

import pytest

from loaderproof._checkers import parity, placement
from loaderproof._checkers.observed import Observed, contrast
from loaderproof._contract import Promises
from loaderproof._history import History
from loaderproof._history.events import Started
from loaderproof._scenarios.exercise import Exercise, Seen

MAIN = 100
DROPS = Promises(tail="drop")


def observed(*ranks, promises=DROPS, calls=(), **fields):
    """A dict of observations for each rank; `calls` are (what, pid, value) on rank 0."""
    events = [Seen(what, v, rank=0, pid=pid) for what, pid, v in calls]
    for rank, values in enumerate(ranks):
        origin = {"rank": rank, "pid": MAIN + rank}
        events.append(Started(**origin))
        events += [Seen(what, v, **origin) for what, v in values.items()]
    return Observed(History(Exercise(ranks=len(ranks), **fields), promises, events))


def verdict(findings, expected):
    """`expected` is a part of the first message, or None if there must be no finding."""
    messages = [finding.message for finding in findings]
    assert messages == [] if expected is None else expected in messages[0]


def test_long_values_are_told_apart_where_they_part():
    assert contrast([1], [2]) == "expected [1] but got [2]"
    assert contrast(list(range(99)), [*range(50), -1]) == "at position 50, expected 50 but got -1"
    assert contrast(list(range(99)), list(range(98))) == "expected 99 entries but got 98"


def test_every_rank_must_have_seen_the_value():
    verdict(observed({"x": 1}, {"x": 1}).equal(x=1), None)
    verdict(observed({"x": 1}, {"x": 2}).equal(x=1), "expected 1 but got 2 (no workers, rank 1)")


def test_an_observation_that_is_absent_is_no_pass():
    with pytest.raises(LookupError):
        list(observed({}).equal(x=1))


@pytest.mark.parametrize(
    ("outcome", "as_refusal", "as_success"),
    [
        ({"raised": "ValueError", "message": "no"}, None, "refused with ValueError: no"),
        ({"raised": "StopIteration", "message": ""}, "passed for the end", "refused"),
        ({"gave": [1]}, "was not refused", None),
        ({"gave": []}, "was not refused", "expected [1] but got []"),
    ],
)
def test_attempts(outcome, as_refusal, as_success):
    verdict(observed({"it": outcome}).refused("it"), as_refusal)
    verdict(observed({"it": outcome}).accepted("it", giving=[1]), as_success)


@pytest.mark.parametrize(
    ("alike", "unlike", "expected"),
    [([1, 1], [1, 2, 3], None), ([1, 1, 2], [1, 2], "a differ"), ([1, 1], [1, 2, 1], "b do not all differ")],
)
def test_alike_and_unlike(alike, unlike, expected):
    verdict(observed({"alike": {"a": alike}, "unlike": {"b": unlike}}).alike_and_unlike(), expected)


def test_the_order_of_a_later_epoch_counts():
    verdict(parity.same_order(observed({"torch": [0, 1], "epochs": [[0, 1], [0, 1]]})), None)
    verdict(parity.same_order(observed({"torch": [0, 1], "epochs": [[0, 1], [1, 0]]})), "epoch 1")


@pytest.mark.parametrize(
    ("promises", "first", "second", "expected"),
    [
        (DROPS, [0, 2], [1, 3], None),
        (DROPS, [0, 2, 4], [1, 3], None),
        (Promises(tail="pad"), [0, 2, 4], [1, 3, 1], None),
        (Promises(tail="keep"), [0, 2], [1, 3], "4 was missing"),
        (DROPS, [0, 2, 4], [1, 3, 1], "1 was surplus"),
        (Promises(tail="drop", tail_bound=9), [0], [1], "2 and 4 were missing"),
        (Promises(tail="drop", tail_bound=0), [0, 2], [1, 3], "but 0 were stated"),
        (DROPS, [0, 1], [2, 3], "1 was surplus"),
    ],
)
def test_only_the_tail_may_differ(promises, first, second, expected):
    ranks = {"torch": [0, 2, 4], "epochs": [first]}, {"torch": [1, 3], "epochs": [second]}
    verdict(parity.same_shards_but_for_the_remainder(observed(*ranks, promises=promises)), expected)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [([2, 0], [1, 3], None), ([0, 1, 2, 3], [0, 1, 2, 3], "surplus"), ([0], [1, 2, 3], "got 1 and 3 items")],
)
def test_the_ranks_together(first, second, expected):
    seen = observed({"epochs": [first]}, {"epochs": [second]})
    verdict(parity.together_are(seen, [0, 1, 2, 3]), expected)


def test_a_share_counts_its_repeats():
    verdict(parity.shards_are(observed({"epochs": [[2, 0, 0]]}), [[0, 0, 2]], "it"), None)
    verdict(parity.shards_are(observed({"epochs": [[2, 0]]}), [[0, 0, 2]], "it"), "0 was missing")


@pytest.mark.parametrize(
    ("on", "off", "expected"),
    [
        ([2, 0, 1], [0, 1, 2], None),
        ([2, 0, 0], [0, 1, 2], "1 was missing"),
        ([2, 0, 1], [1, 0, 2], "differ from torch's"),
        ([0, 1, 2], [0, 1, 2], "gives the order of Shuffle(False)"),
    ],
)
def test_shuffle_switch(on, off, expected):
    theirs = {"torch_True": [1, 2, 0], "torch_False": [0, 1, 2]}
    ours = {"shuffle_True": [on], "shuffle_False": [off]}
    verdict(parity.shuffles_as_torch_does(observed(theirs | ours)), expected)


def callbacks(pid, worker, names=("init", "reset", "reset"), workers=2):
    return [("callback", pid, [f"worker_{name}_fn", workers, worker]) for name in names]


@pytest.mark.parametrize(
    ("second", "items", "expected"),
    [
        (callbacks(2, 1), [[0, 0, 1], [1, 1, 2]], None),
        ([], [[0, 0, 1], [1, 1, 2]], "ran in 1 process"),
        (callbacks(MAIN, 1), [[0, 0, 1], [1, 1, 2]], "in the main process"),
        (callbacks(2, 1, ("init", "reset")), [[0, 0, 1], [1, 1, 2]], "instead of"),
        (callbacks(2, 1, workers=4), [[0, 0, 1], [1, 1, 2]], "(1 of 4)"),
        (callbacks(2, 1), [0, 1], "did not pass once"),
        (callbacks(2, 1), [[0, 1, 2], [1, 0, 1]], "was told that it is 1"),
    ],
)
def test_callbacks(second, items, expected):
    seen = observed({"epochs": [items]}, calls=callbacks(1, 0) + second, workers=2, size=2)
    verdict(placement.callbacks_ran(seen, epochs=2), expected)


@pytest.mark.parametrize(
    ("pids", "expected"), [([1, 2, 1, 2, MAIN], None), ([1, 2], "got [1, 1]"), ([MAIN, MAIN], "got []")]
)
def test_iter_reset_fn(pids, expected):
    seen = observed({}, calls=[("iter_reset_fn", pid, None) for pid in pids], workers=2)
    verdict(placement.reset_in_each_worker(seen, epochs=2), expected)


@pytest.mark.parametrize(
    ("readers", "takers", "expected"),
    [
        ([9, 9, 9, 9], [1, 2, 1, 2], None),
        ([1, 2, 1, 2], [1, 2, 1, 2], "ran in 2 processes"),
        ([9, 9, 9, 9], [1, 2, 2, 1], "not in turn"),
        ([9, 9, 9, 9], [1, 1, 1, 1], "not in turn"),
        ([9, 9, 9, 9], [MAIN] * 4, "in the main process"),
        ([9, 9, 9, 9, 9], [1, 2, 1, 2], "as the dispatcher read them"),
    ],
)
def test_dispatch(readers, takers, expected):
    values = {"reads": list(enumerate(readers)), "epochs": [[list(item) for item in enumerate(takers)]]}
    verdict(placement.dealt_in_turn(observed(values, workers=2, size=4)), expected)


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([[0, 1, MAIN], [1, 2, MAIN]], None),
        ([[0, 1, MAIN], [1, 2, 2]], "outside the main process"),
        ([[0, MAIN, MAIN], [1, MAIN, MAIN]], "ran in 0 workers"),
        ([[0, 1, MAIN], [0, 2, MAIN]], "1 was missing"),
    ],
)
def test_unreplicable(items, expected):
    verdict(placement.kept_in_main(observed({"epochs": [items]}, workers=2, size=2)), expected)


@pytest.mark.parametrize(("ahead", "expected"), [(1, None), (14, None), (15, "allow 14"), (0, "nothing")])
def test_prefetch(ahead, expected):
    stall = {"stall": {"delivered": 1, "ahead": ahead}}
    seen = observed(stall, workers=2, main_prefetch=2, worker_prefetch=3)
    verdict(placement.prefetch_within_counts(seen), expected)
