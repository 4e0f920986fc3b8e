import pytest

from loaderproof._checkers import faults
from loaderproof._contract import Promises
from loaderproof._history import Breakdown, History
from loaderproof._history.events import Caught, Fired
from loaderproof._scenarios.faults import Faulty
from tests.checkers.built import reads

TRACE = 'File "t.py", in decode_sample\nCorruptSample: sample 2 is corrupt'
HUNG = Breakdown("hung", "the loader hung", 0, {"stacks": "..."})
DIED = Breakdown("died", "rank 1 was killed by SIGKILL", 0)


def caught(kind="CorruptSample", trace=TRACE, wraps=(), message=""):
    return Caught(kind, message, trace, epoch=0, types=[kind, *wraps], rank=0)


def history(events, breakdown=None, **fields):
    fired = Fired(rank=fields.get("ranks", 1) - 1)
    return History(Faulty(size=4, at=2, **fields), Promises(), [fired, *events], breakdown)


def said(findings):
    return [finding.message for finding in findings]


@pytest.mark.parametrize("events", [reads(range(4)), [*reads([0], ended=False), caught()]])
def test_delivering_everything_or_raising_is_noticing(events):
    assert said(faults.noticed(history(events), "a death")) == []


def test_an_error_does_not_excuse_repeats_before_it():
    assert said(faults.noticed(history(reads([0, 1, 1])[:-1]), "a death")) == [
        "after a death, samples were repeated (2 workers, epoch 0)"
    ]


def test_a_quiet_short_epoch_is_not():
    assert said(faults.noticed(history(reads([0, 1, 1, 1])), "a death")) == [
        "after a death, the epoch ended with no error and 2 of 4 samples (2 workers, epoch 0)"
    ]


def test_an_error_in_a_later_epoch_does_not_fix_a_short_one():
    assert said(faults.noticed(history([*reads([0]), caught()]), "a death"))


def test_only_the_excused_sample_may_be_missing():
    assert not said(faults.noticed(history(reads([0, 1, 3])), "a stop", excused=2))
    assert "2 of 4" in said(faults.noticed(history(reads([0, 1])), "a stop", excused=2))[0]


def test_a_hang_keeps_its_stacks():
    (finding,) = faults.noticed(history(reads([0], ended=False), HUNG), "a death")
    assert finding.message == "after a death, the loader hung (2 workers, epoch 0)"
    assert finding.evidence == {"stacks": "..."}


def test_the_harnesss_own_complaint_is_no_error_of_the_loader():
    events = [*reads([0], ended=False), caught("Misdelivery", message="None is no sample")]
    assert "None is no sample" in said(faults.noticed(history(events), "a death"))[0]


def test_a_whole_epoch_does_not_hand_an_exception_on():
    assert "raised nothing" in said(faults.handed_on(history(reads(range(4)))))[0]


@pytest.mark.parametrize(
    ("error", "lost"),
    [
        (caught(), None),
        (caught("PipelineFailure", wraps=["CorruptSample"]), None),
        (caught("RuntimeError"), "type"),
        (caught(trace="CorruptSample: sample 2 is corrupt"), "traceback"),
        (caught(trace="in decode_sample\nCorruptSample"), "message"),
        (caught("TypeError", "missing 2 arguments"), "type or message or traceback"),
    ],
)
def test_an_exception_keeps_its_type_message_and_traceback(error, lost):
    found = said(faults.handed_on(history([*reads([0], ended=False), error])))
    assert [message.partition("without its ")[2] for message in found] == (
        [f"{lost} (2 workers, epoch 0)"] if lost else []
    )


def test_the_name_of_an_awkward_type_suffices():
    named = caught("RuntimeError", TRACE.replace("CorruptSample", "FetchFailed"))
    assert not said(faults.handed_on(history([named], fault="awkward-error")))
    assert said(faults.handed_on(history([caught("RuntimeError")], fault="awkward-error")))


@pytest.mark.parametrize(
    ("events", "clear"),
    [
        (reads(range(4)), True),
        ([caught("AttributeError", "Can't pickle local object")], True),
        ([caught("KeyError", "KeyError: 0")], False),
        ([caught("KeyError", '  File "pickle.py", in <lambda>\nKeyError: 0')], False),
        (reads([]), False),
    ],
)
def test_a_lambda_runs_or_is_refused_clearly(events, clear):
    assert (not said(faults.ran_or_refused(history(events)))) == clear


@pytest.mark.parametrize(
    ("other", "breakdown", "expected"),
    [
        (reads([0, 2]), None, None),
        (reads([0], ended=False), None, None),
        (reads([0], ended=False), DIED, None),
        (reads([0]), None, "rank 0 took it for the end of the epoch after 1 of its 2 samples"),
        (reads([0]), DIED, "rank 0 took it for the end"),
        (reads([0], ended=False), HUNG, "after rank 1 failed, the loader hung"),
    ],
)
def test_another_rank_raises_or_has_its_whole_share(other, breakdown, expected):
    undisturbed = history([*reads([0, 2]), *reads([1, 3], rank=1)], ranks=2)
    troubled = history([*other, *reads([1], rank=1, ended=False)], breakdown, ranks=2)
    found = said(faults.others_not_misled(troubled, undisturbed, "failed"))
    assert [expected in message for message in found] == ([True] if expected else [])
