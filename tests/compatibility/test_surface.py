"""A program written against a release keeps working."""

import importlib

import pytest

from tests.compatibility.surface import current, documented, parameters, released

# Its row points to the page that lists its names.
LISTED_ELSEWHERE = {"dataloader2.datapipes.iter"}


def test_nothing_that_was_released_is_gone_or_changed():
    assert sorted(released() - current()) == []


def test_nothing_becomes_public_by_accident():
    new = sorted(current() - released())
    assert new == [], "If these are meant to last, run `python -m tests.compatibility.surface`."


@pytest.mark.parametrize("module", sorted(set(documented()) - LISTED_ELSEWHERE))
def test_a_module_exports_what_the_manual_says_and_no_more(module):
    assert set(importlib.import_module(module).__all__) == documented()[module]


@pytest.mark.parametrize(
    ("later", "keeps"),
    [
        (lambda a, b=1, c=2, *, d=3: None, True),
        (lambda a, c=2, b=1: None, False),
        (lambda a, b=2: None, False),
        (lambda a, *, b=1: None, False),
        (lambda a, b: None, False),
        (lambda x, b=1: None, False),
    ],
)
def test_the_lines_tell_a_break_from_an_addition(later, keeps):
    assert (set(parameters("f", lambda a, b=1: None)) <= set(parameters("f", later))) == keeps
