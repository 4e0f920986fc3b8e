"""Wrong usage, the lists, and the commands that only read results."""

import subprocess
import sys
from pathlib import Path

import pytest

from loaderproof._adapters import BUILT_IN
from loaderproof._session.lookup import cases_of
from loaderproof._session.result_file import DistinctNames, ResultFile
from loaderproof._session.selection import Selection
from loaderproof._spec import REQUIREMENTS
from loaderproof._spec.page import spec_page
from loaderproof._util.errors import UsageError
from loaderproof_reports._formats.conformance import CaseResult


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        (
            "check --impl torch --impl refrence",
            "There is no implementation 'refrence'; the nearest is 'reference'.",
        ),
        ("check --impl toy.py:Right", "There is no file toy.py; the nearest is 'toys.py'."),
        ("check --impl torch@nowhere/python", "There is no interpreter 'nowhere/python'"),
        ("check --only SHARD-2", "There is no requirement or area 'SHARD-2'; the nearest is 'SHARD-02'."),
        ("check --known-failures toys.py", "toys.py: is not valid TOML"),
        ("list requirement", "There is no list of 'requirement'; the nearest is 'requirements'."),
        ("report toys.py", "toys.py: is not a loaderproof result."),
    ],
)
def test_wrong_usage_gets_one_sentence(user, arguments, sentence):
    done = user.call(*arguments.split())
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: {sentence}")
    assert done.stderr.count("\n") == 1
    assert not (user.folder / "results").exists()


def test_neither_help_nor_the_checking_process_imports_what_is_heavy():
    script = (
        "import sys, loaderproof.cli\n"
        "assert not {'pytest', 'pydantic'} & set(sys.modules)\n"
        "import loaderproof._session.command, loaderproof._suite.cases as cases; cases.catalogue()\n"
        "assert not {'torch', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("what", "names"),
    [("implementations", BUILT_IN), ("requirements", REQUIREMENTS), ("workloads", ["tokens"])],
)
def test_lists(user, what, names):
    listed = user.call("list", what).stdout.splitlines()
    assert set(names) <= {line.split()[0] for line in listed}


def test_report_and_compare(user):
    case = cases_of("CORE-02")[0]
    for folder, outcome in (("old", "pass"), ("new", "fail")):
        record = ResultFile(user.folder / folder, {"name": "toy", "version": "1"}, {}, [case])
        record.add(CaseResult(id=case.id, requirement="CORE-02", outcome=outcome, message="out of order"))
        record.result.complete = True
        record.save()

    worse = user.call("compare", "old", "new")
    assert worse.returncode == 1
    assert "out of order" in worse.stdout
    assert user.call("compare", "new", "old").returncode == 0
    assert user.call("report", "new", "--out", "page").returncode == 0
    assert "out of order" in (user.folder / "page/index.html").read_text()


@pytest.mark.parametrize(
    "typed",
    [
        "SHARD-02[size=8,ranks=2,workers=3]",
        " shard-02 [workers = 3, size=8, ranks=2] ",
        "SHARD-02[size=8,ranks=2,workers=3,shuffle=False,batch_size=none]",
    ],
)
def test_a_case_is_found_as_people_type_it(typed):
    assert [case.id for case in Selection.parse([typed]).cases(None)] == [
        "SHARD-02[size=8,ranks=2,workers=3]"
    ]


def test_every_case_can_be_selected_alone():
    for case in Selection().cases(None):
        assert Selection.parse([case.selector]).only == (case.selector,)


def test_selections_add_up():
    cases = Selection.parse(["mp", "SEED-01", "CORE-02[]"], ["Core"]).cases(None)
    expected = {id for id in REQUIREMENTS if id.startswith(("CORE-", "MP-", "SEED-01"))}
    assert {case.requirement.id for case in cases} == expected


@pytest.mark.parametrize(
    ("only", "profiles", "words"),
    [
        ([], ["distribued"], "the nearest is 'distributed'"),
        (["distributed"], [], "write --profile distributed"),
        (["SHARD-02[size=8,ranks=2,workers=33]"], [], r"nearest is 'SHARD-02\[size=8,ranks=2,workers=3\]'"),
        ([""], [], "There is no requirement or area ''"),
    ],
)
def test_an_unknown_selection_gets_the_nearest(only, profiles, words):
    with pytest.raises(UsageError, match=words):
        Selection.parse(only, profiles)


def test_names_that_would_share_a_file_get_a_suffix():
    names = DistinctNames()
    assert [names.claim(name) for name in ("a/b", "a b", "A_B", "a/b-2")] == [
        "a/b",
        "a b-2",
        "A_B-3",
        "a/b-2-2",
    ]


def test_the_page_of_requirements_is_current():
    page = Path(__file__).parents[2] / "docs" / "spec.md"
    assert page.read_text() == spec_page(), "run: python -m loaderproof._spec.page > docs/spec.md"
