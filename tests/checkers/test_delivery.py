import pytest

from loaderproof import Promises
from loaderproof._checkers import delivery, steps
from loaderproof._history.events import Length, Notice, Step
from loaderproof_reports._text import count, listing
from tests.checkers.built import history, said, sample

DROP, PAD = Promises(tail="drop"), Promises(tail="pad")


def test_words():
    assert [listing(range(n)) for n in (1, 2, 3)] == ["0", "0 and 1", "0, 1 and 2"]
    assert listing(range(2000)) == "0, 1, 2, 3, 4, 5 and 1,994 more"
    assert [count(1, "batch"), count(2, "batch"), count(0, "step")] == ["1 batch", "2 batches", "0 steps"]


@pytest.mark.parametrize(
    ("delivered", "message"),
    [
        ([2, 0, 1], None),
        ([0, 1], "of 3 samples, 2 was never delivered (no workers, epoch 0)"),
        ([0, 1, 1, 2], "of 3 samples, 1 was delivered more than once (no workers, epoch 0)"),
        ([0, 1, 2, 9], "of 3 samples, 9 was delivered though not in the data (no workers, epoch 0)"),
        ([0, 1, sample(2, intact=False)], "2 was delivered with changed content (no workers, epoch 0)"),
    ],
)
def test_one_rank_has_no_tail_whatever_it_states(delivered, message):
    for promises in (Promises(tail="drop", tail_bound=5), Promises(tail="pad", tail_bound=5)):
        assert said(delivery.whole_epochs(history([delivered], size=3, promises=promises))) == message


@pytest.mark.parametrize(
    ("shares", "promises", "whole"),
    [
        ([[0, 2, 4], [1, 3]], Promises(), True),
        ([[0, 2], [1, 3]], Promises(), False),
        ([[0, 2], [1, 3]], DROP, True),
        ([[0, 2], [1, 3]], PAD, False),
        ([[0, 2, 4], [1, 3, 0]], PAD, True),
        ([[0, 2, 4], [1, 3, 0]], DROP, False),
        ([[0, 2, 4], [1, 3, 0, 0]], PAD, False),
        ([[0], [1]], Promises(tail="drop", tail_bound=100), False),
    ],
)
def test_tail_is_held_to_its_kind_and_bound(shares, promises, whole):
    assert (said(delivery.whole_epochs(history(shares, size=5, promises=promises))) is None) == whole


def test_abandoned_and_earlier_epochs_are_not_checked():
    assert said(delivery.whole_epochs(history([[0]], size=3, ended=False))) is None
    assert said(delivery.whole_epochs(history([[0]], [[0, 1, 2]], size=3), since=1)) is None


def test_even_split_names_the_lost_samples():
    run = history([[0, 1, 2], [3, 4, 5]], size=8, workers=3, promises=Promises(tail="drop", tail_bound=5))
    (finding,) = delivery.even_split(run)
    assert finding.message == (
        "8 samples divide evenly over 2 ranks, but 6 and 7 were never delivered (3 workers, epoch 0)"
    )
    assert finding.evidence == {
        "shares": {"rank 0": [0, 1, 2], "rank 1": [3, 4, 5]},
        "lost": [6, 7],
        "repeated": [],
    }
    assert "they got 3 and 1" in said(delivery.even_split(history([[0, 1, 2], [3]], size=4)))
    assert said(delivery.even_split(history([[0, 1], [2, 3]], size=4))) is None


def test_only_marked_padding_is_excused_in_evaluation():
    marked = history([[[0, 1]], [Step([sample(2), sample(0)], True, padding=1)]], size=3)
    assert said(delivery.once_but_for_marked_padding(marked)) is None
    unmarked = history([[[0, 1]], [[2, 0]]], size=3, promises=PAD)
    assert "0 was delivered more than once" in said(delivery.once_but_for_marked_padding(unmarked))


def test_source_order_leaves_losses_and_repeats_to_others():
    assert said(delivery.source_order(history([[0, 2, 0, 3]]))) is None
    assert "2 came before 1" in said(delivery.source_order(history([[0, 2, 1]])))


def test_a_warning_counts_only_if_the_control_lacks_it():
    def run(ids, *texts):
        return history([ids], size=1, extra=[Notice(text) for text in texts])

    control = run([0], "process 12 is slow")
    assert "no warning" in said(delivery.no_silent_repeats(run([0, 0], "process 345 is slow"), control))
    assert said(delivery.no_silent_repeats(run([0, 0], "nothing shards this"), control)) is None
    assert said(delivery.no_silent_repeats(run([0]), control)) is None


@pytest.mark.parametrize(
    ("batches", "settings", "message"),
    [
        ([[0, 1], [2, 3], [4]], {}, None),
        ([[0, 1], [2], [3], [4]], {"workers": 3}, None),
        ([[0, 1], [2], [3], [4]], {"workers": 3, "promises": Promises(short_batches=1)}, "states at most 1"),
        ([[0, 1, 2], [3, 4]], {}, "one held 3"),
        ([[0, 1], [], [2, 3], [4]], {}, "one held 0"),
        ([0, 1, 2, 3, 4], {}, "a lone sample came"),
        ([[0, 1], [2, 3]], {"feature": "drop_last"}, None),
        ([[0, 1], [2, 3], [4]], {"feature": "drop_last"}, "they were to be dropped"),
        ([[0, 1]], {"feature": "drop_last"}, "lost 3 samples, but at most 1 may go"),
    ],
)
def test_batch_sizes(batches, settings, message):
    found = said(steps.batch_sizes(history([batches], size=5, batch_size=2, **settings)))
    assert found is None if message is None else message in found


def test_length_is_compared_with_finished_epochs_only():
    def run(length, ended=True):
        return history([[0, 1]], ended=ended, extra=[Length(0, length)])

    assert said(steps.true_length(run(2))) is None
    assert said(steps.true_length(run(3, ended=False))) is None
    assert said(steps.true_length(run(3))) == "len is 3, but the epoch had 2 steps (no workers, epoch 0)"


def test_equal_steps_counts_steps_not_samples():
    assert said(steps.equal_steps(history([[[0, 1]], [[2]]]))) is None
    assert "took 2 and 1 steps" in said(steps.equal_steps(history([[[0], [1]], [[2]]])))


def test_the_steps_of_many_ranks_show_that_they_differ():
    assert steps.steps_taken([2] * 7 + [1]) == "2, 2, 2, 2, 2, 2, 2 and 1 steps"
    assert steps.steps_taken([2] * 511 + [1]) == "from 1 to 2 steps"
