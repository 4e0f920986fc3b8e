"""The lines of a stored record that describe its loop still decide the verdict."""

import json
import shutil

import pytest

from loaderproof._audit.command import check_folder
from loaderproof._audit.data import no_progress
from loaderproof._audit.options import Options
from tests.audit.watched import verdicts
from tests.compatibility.test_files import FILES

RECORDS = FILES / "loop-records-2"


def stored(tmp_path, kind, *, keep):
    """A copy of the sample that is named after a kind of line, with or without those lines."""
    folder = shutil.copytree(RECORDS / kind, tmp_path / str(keep) / "records")
    for path in () if keep else folder.glob("*.jsonl"):
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(line for line in lines if next(iter(json.loads(line))) != kind))
    return folder


@pytest.mark.parametrize(
    ("kind", "found", "without"),
    [("cycled", {"SEED-03"}, set()), ("join", set(), {"SHARD-03"}), ("left", set(), {"SHARD-03"})],
)
def test_a_line_that_makes_or_lifts_a_finding(tmp_path, kind, found, without):
    assert set(verdicts(stored(tmp_path, kind, keep=True).parent)) == found
    assert set(verdicts(stored(tmp_path, kind, keep=False).parent)) == without


@pytest.mark.parametrize(("kind", "words"), [("gap", "KeyError"), ("unrecorded", "more than 2 different")])
def test_a_line_that_says_what_was_not_recorded(kind, words):
    audits = check_folder(RECORDS / kind, Options(), no_progress)
    assert any(words in reason for audit in audits for reason in audit.unchecked)
