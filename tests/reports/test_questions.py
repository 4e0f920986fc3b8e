"""An answer never says more than the cases show."""

import pytest

from loaderproof._spec import REQUIREMENTS
from loaderproof_reports._analysis.questions import QUESTIONS, answer
from tests.reports.synthetic import case, whole

KINDS = {
    "p": {"outcome": "pass"},
    "f": {"outcome": "fail"},
    "h": {"outcome": "fail", "breakdown": "hung"},
    "i": {"outcome": "fail", "breakdown": "hung", "passed_reruns": 4},
    "c": {"outcome": "fail", "breakdown": "raised"},
    "r": {"outcome": "fail", "message": "the loader hung, running into the same fault more than 12 times"},
    "u": {"outcome": "unsupported", "message": "no state"},
    "n": {"outcome": "not_run", "message": "no shared memory: raise it"},
    "e": {"outcome": "error", "message": "the harness broke"},
    "b": {"outcome": "not_run", "message": "blocked by the failure of SHARD-06[size=1]: it raised"},
}


def said(key, outcomes, **fields):
    cases = [
        case(id, params={"size": at}, **KINDS[letter])
        for id, letters in outcomes.items()
        for at, letter in enumerate(letters)
    ]
    (question,) = (each for each in QUESTIONS if each.key == key)
    return str(answer(question, whole(*cases, **fields)))


@pytest.mark.parametrize(
    ("key", "outcomes", "words"),
    [
        ("sharding", {"SHARD-11": "u", "SHARD-01": "pu"}, "yes"),
        ("sharding", {"SHARD-03": "ff"}, "yes, except for unequal steps across ranks"),
        ("sharding", {"SHARD-01": "pppf"}, "yes, except on several ranks in 1 of 4 cases"),
        (
            "sharding",
            {"SHARD-01": "pffh"},
            "no: ranks lose or repeat samples in 2 of 4 cases, and it hangs in 1",
        ),
        ("sharding", {"SHARD-06": "f", "SHARD-01": "pb"}, "yes, except with fewer samples than ranks"),
        ("sharding", {"SHARD-06": "f", "SHARD-01": "b"}, "not fully run: no verdict on 1 case (blocked by"),
        ("sharding", {"SHARD-01": "pb"}, "not fully run: no verdict on 1 case (blocked by"),
        ("sharding", {"SHARD-02": "pe"}, "not fully run: no verdict on 1 case (the harness broke)"),
        ("sharding", {"SHARD-06": "pi"}, "yes, except for a rare hang that no rerun repeated"),
        ("resume", {"CKPT-01": "u"}, "not offered: no state"),
        ("resume", {"CKPT-07": "n"}, "not fully run: no verdict on 1 case (no shared memory)"),
        ("resume", {"CKPT-07": "n", "SEED-04": "f"}, "yes, except for augmentation from global generators"),
        ("resume", {"CKPT-07": "f"}, "yes, except for random augmentation"),
        ("resume", {"CKPT-10": "f"}, "yes, except at an epoch's last step with set_epoch"),
        ("resume", {"CKPT-11": "f"}, "yes, except after a peek at the first batch"),
        ("reproducible", {"SEED-03": "pf"}, "yes, except that epochs can repeat one order"),
        (
            "reproducible",
            {"SEED-05": "pf"},
            "yes, except that workers, ranks or epochs can share random numbers",
        ),
        ("resize", {"ELASTIC-05": "puu"}, "yes: only 1 of 3 cases could run (no state)"),
        (
            "crash",
            {"FAULT-03": "rr"},
            "no: a sample that always kills its worker is retried without end in 2 of 2 cases",
        ),
        ("resize", {"ELASTIC-03": "pppppf", "ELASTIC-05": "u"}, "no: it neither refuses nor resumes"),
        ("resize", {"ELASTIC-03": "ppf", "ELASTIC-05": "ff"}, "no: a resume on other ranks is refused"),
        ("resize", {"ELASTIC-05": "f"}, "no: a resume on other ranks is refused or wrong in 1 of 1 case"),
        (
            "reproducible",
            dict.fromkeys(["SEED-01", "SEED-03", "SEED-04", "SEED-05", "SEED-09", "MP-02"], "n"),
            "not run: no shared",
        ),
    ],
)
def test_the_answer(key, outcomes, words):
    found = said(key, outcomes)
    assert found == words if words.startswith("yes") else found.startswith(words), found


@pytest.mark.parametrize(
    "fields",
    [
        {"selection": {"quick": True}},
        {"selection": {"explore": 5, "seed": 0}},
        {"selection": {"only": ["SHARD-01[size=8]"]}},
        {"complete": False},
    ],
)
def test_a_part_of_the_suite_gives_no_yes_but_may_give_a_no(fields):
    assert said("sharding", {}, **fields).startswith("not fully run: ")
    assert said("sharding", {"SHARD-03": "f"}, **fields).endswith("except for unequal steps across ranks")
    assert said("sharding", {"SHARD-01": "f"}, **fields).startswith("no: ")


def test_a_wrong_resize_is_called_silent_only_if_the_result_records_errors():
    silent = "no: it ends with an error in 2 of 4 cases, and it loses or repeats samples with no error in 1"
    assert said("resize", {"ELASTIC-05": "ccfp"}, digest="0") == silent
    assert "no error" not in said("resize", {"ELASTIC-05": "fffp"}, digest="")


def test_the_questions_rest_on_requirements_of_the_suite():
    assert {rule.requirement for question in QUESTIONS for rule in question.rules} <= set(REQUIREMENTS)
