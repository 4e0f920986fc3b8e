import os
from pathlib import Path

import pytest

from loaderproof._session.known import KnownFailures, add_failures, entry_for
from loaderproof._session.lookup import cases_of
from loaderproof._session.result_file import ResultFile
from loaderproof._suite.cases import catalogue
from loaderproof_reports._formats.files import InputError

SAMPLE = Path(__file__).parent / "samples" / "known-failures-1.toml"
EIGHT = "SHARD-02[size=8,ranks=2,workers=3]"


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_version_1_reads_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "known.toml"
    path.write_text(SAMPLE.read_text("utf-8"), encoding, newline=newline)

    one, whole, default = KnownFailures.read(path).entries

    assert [case.id for case in one.cases] == [EIGHT]
    assert os.path.abspath(one.reproduction) == str(tmp_path / "lost.py")
    assert (list(whole.cases), whole.flaky, whole.reason) == (
        cases_of("SHARD-02"),
        True,
        "A race, as in naïve pools.",
    )
    assert [case.id for case in default.cases] == ["CORE-02"]
    assert entry_for(one.cases[0], [whole, one]) is one


@pytest.mark.parametrize(
    "entry",
    [
        f'id = "{EIGHT}"',
        'id = " shard-02"\nparams = { workers = "3", size = 8.0, ranks = 2, shuffle = false }',
        'id = "SHARD-02"\n[failure.params]\nsize = 8\nranks = 2\nworkers = 3',
    ],
)
def test_a_case_is_named_in_several_ways(entry):
    (read,) = KnownFailures.parse(f"[[failure]]\n{entry}", SAMPLE).entries
    assert read.name == EIGHT


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("schema = 2", "Upgrade loaderproof"),
        ('schema = "one"', "Write schema = 1"),
        ("[[failure]]\nid = CORE-01", "not valid TOML.*line 2"),
        ('[[failures]]\nid = "CORE-01"', "the nearest is 'failure'"),
        ('[failure]\nid = "CORE-01"', r"under a line \[\[failure\]\]"),
        ('id = "CORE-01"', r"put a line \[\[failure\]\] above it"),
        ('failure = ["CORE-01"]', "entry 1: It must be a table"),
        ('[[failure]]\nreason = "x"', "entry 1: It has no id"),
        ('[[failure]]\nid = "CORE-01"\n[[failure]]\nid = "CORE-1"', "entry 2: .*the nearest is 'CORE-01'"),
        ('[[failure]]\nid = "CORE-01"\nflaky = "no"', "flaky must be true or false"),
        ('[[failure]]\nid = "SHARD-02"\nparams = { size = 8 }', r"There is no case 'SHARD-02\[size=8\]'"),
        pytest.param("a = " + "[" * 5000, "nested|not valid TOML", id="deep"),
    ],
)
def test_a_malformed_file_is_refused_with_the_cause(text, words):
    with pytest.raises(InputError, match=words):
        KnownFailures.parse(text, SAMPLE)


def test_every_case_can_be_written_and_what_was_there_stays(tmp_path):
    result = ResultFile(tmp_path, {"name": "toy", "version": ""}, {}, catalogue()).result
    for case in result.cases:
        case.outcome, case.message = "fail", 'a "quote", a \\, a \x1b, a \udc80 and\na line'
    path = tmp_path / "known.toml"
    path.write_text(mine := '# mine\n[[failure]]\nid = "CORE-01"\nreason = "my words"\n')

    assert add_failures(path, result) == len(catalogue()) - len(cases_of("CORE-01"))
    assert add_failures(path, result) == 0

    assert path.read_text().startswith(mine)
    assert [case for entry in KnownFailures.read(path).entries for case in entry.cases] == list(catalogue())
