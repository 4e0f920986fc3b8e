"""The README's headline is that of the published report, which has every built-in implementation."""

import re

from loaderproof._adapters import BUILT_IN
from loaderproof_reports._analysis.verdict import Standing, case_standing
from loaderproof_reports._formats.conformance import SUFFIX, ConformanceResult
from tests.docs.manual import ROOT
from tests.reports.links import dead_links, page_links

PUBLISHED = ROOT / "reports" / "published"


def test_the_readme_shows_the_published_table():
    answers = (PUBLISHED / "report.md").read_text().partition("## Answers\n\n")[2].partition("\n## ")[0]
    assert answers.count("\n| **") == len(list(PUBLISHED.glob(f"data/*{SUFFIX}")))
    assert answers.replace("](#", "](reports/published/report.md#") in (ROOT / "README.md").read_text()


def test_no_local_link_is_dead_and_every_script_and_data_file_is_linked():
    assert dead_links(PUBLISHED) == []
    files = [*PUBLISHED.glob("reproductions/**/*.py"), *PUBLISHED.glob("*.csv"), *PUBLISHED.glob("data/*")]
    linked = {(PUBLISHED / link).resolve() for link in page_links(PUBLISHED)[0]}
    assert [file for file in files if file.resolve() not in linked] == []


def test_the_published_results_open_and_each_failure_links_its_reproduction():
    results = [ConformanceResult.read(path) for path in PUBLISHED.glob(f"data/*{SUFFIX}")]
    assert {result.implementation.name for result in results} == set(BUILT_IN)
    cases = [case for result in results for case in result.cases]
    assert "error" not in {case.outcome for case in cases}
    failures = [case for case in cases if case.outcome == "fail"]
    races = [case for case in failures if not case.reproduction]
    assert all(case.intermittent and case.known_reason for case in races)
    scripts = {case.reproduction for case in failures if case.reproduction}
    assert scripts
    assert [script for script in scripts if not (PUBLISHED / script).is_file()] == []


def test_every_broken_promise_links_the_promise():
    cases = (
        case for path in PUBLISHED.glob(f"data/*{SUFFIX}") for case in ConformanceResult.read(path).cases
    )
    sources = {case.source for case in cases if case_standing(case) is Standing.BROKEN_PROMISE}
    assert {source.partition("://")[0] for source in sources} == {"https"}
    table = (PUBLISHED / "report.md").read_text().partition("| Broken promises |")[2].partition("\n\n")[0]
    cells = [row.split(" | ")[2] for row in table.splitlines()[2:]]
    assert {re.sub(r"\[[A-Z]+-\d+\]\(https://\S+?\)(, )?", "", cell) for cell in cells} == {"", "none"}


def test_the_results_name_no_folder_of_the_host_that_ran_them():
    for path in PUBLISHED.glob("data/*.json"):
        assert not re.findall(r"/(?:root|home|opt|usr)/\S*?\.py\b", path.read_text(encoding="utf-8")), path
