import csv
import html
import re
import shlex
from html.parser import HTMLParser

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from scipy.stats import quantile_test

from loaderproof_reports import compare, load, write_report
from loaderproof_reports._analysis.speed import estimate
from loaderproof_reports._render.evidence import picture
from tests.reports.links import dead_links
from tests.reports.synthetic import audited, case, checked, lost_samples, save, timed, whole

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def report(tmp_path, *results):
    page = write_report(save(tmp_path / "results", *results), tmp_path / "out")
    return page.read_text(encoding="utf-8"), page.with_name("report.md").read_text(encoding="utf-8")


def tags(page):
    found, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.update([tag, *dict(attributes)])
    parser.feed(page)
    return found


def table_of(markdown, heading):
    return markdown.partition(f"## {heading}\n\n")[2].partition("\n\n")[0].splitlines()[2:]


def test_the_first_table_answers_in_words_and_times_tuned_against_tuned(tmp_path):
    rates = {"torch": 100, "torch/tuned": 200, "reference": 600, "reference/tuned": 500, "plain": 100}
    run = timed(rates, workloads=("tokens", "jpeg", "text"))
    run.workloads = {"text": "a real tokeniser"}
    results = whole(name="reference"), whole(name="torch", unsupported=["CKPT", "ELASTIC"])
    page, markdown = report(tmp_path, *results, run)
    assert [re.sub(r"\[(.*?)\]\(#.*?\)", r"\1", row) for row in table_of(markdown, "Answers")[:2]] == [
        "| **reference** 1.0 | yes | yes | yes | yes | yes | 3x (600 samples/s) | 3x (600 samples/s) |",
        "| **torch** 1.0 | yes | yes | not offered: no state | not offered: no state | yes "
        "| 1x (200 samples/s) | 1x (200 samples/s) |",
    ]
    assert "not run: it was only timed | [0.5x](#jpeg-2-workers) (100 samples/s, not tuned)" in markdown
    assert "is the workload text (a real tokeniser)" in markdown
    for text in (page, markdown):
        assert "come from one project" in text
        assert "They had 4 ranks and 1,000 samples" in text
    assert dead_links(tmp_path / "out") == []


@pytest.mark.parametrize(("rounds", "rough"), [(3, True), (7, False)])
def test_a_speed_says_how_many_rounds_it_rests_on(tmp_path, rounds, rough):
    run = timed({"torch": 100, "reference": 200}, workloads=("text",))
    for row in run.measurements:
        row.rounds = {metric: values[:1] * rounds for metric, values in row.rounds.items()}
    for text in report(tmp_path, run):
        assert f"the median of {rounds} rounds" in text
        assert ("too few to rank" in text) == rough


def test_a_mean_speed_has_the_caveats_of_the_rows_that_count_and_a_cell_gives_the_cause(tmp_path):
    run = timed({"torch": 100, "mine": 200, "mine/tuned": 50}, workloads=("jpeg", "train", "text"))
    rows = {(m.workload, m.variant): m for m in run.measurements if m.implementation == "mine"}
    rows["jpeg", "default"].caveats, rows["train", "tuned"].caveats = ["reads files"], ["not shuffled"]
    for row in rows["text", "default"], rows["text", "tuned"]:
        row.status, row.rounds = "unsupported", {}
        row.message = "there is no recipe by which it reads the files of `text`: it reads only tar files"
    page, markdown = report(tmp_path, run)
    assert page.count(">2x (2 of 3, reads files on jpeg)<") == 2
    assert "[not offered](#text-2-workers) (it reads only tar files)" in markdown


def test_a_recipe_and_the_time_of_a_training_step_are_shown(tmp_path):
    run = timed({"torch": 100}, workloads=("text", "train"))
    run.measurements[0].recipe = "pyarrow in each worker"
    run.measurements[1].rounds["step_time"] = [0.025]
    page, markdown = report(tmp_path, run)
    assert "Recipe: pyarrow in each worker" in page
    assert "time for each step" in page
    assert (markdown.count("| Step |"), markdown.count("| 25 ms |")) == (1, 1)


def test_a_difference_within_the_noise_is_called_a_tie(tmp_path):
    _, markdown = report(tmp_path, timed({"torch": 100, "near": 102, "far": 300}, noise=0.1))
    assert ["a tie" in row for row in table_of(markdown, "Answers")] == [False, True, False]


def test_every_not_run_has_its_reason(tmp_path):
    chosen = checked(case("CORE-01"), fill=False, name="chosen", selection={"only": ["CORE-01"]})
    older = checked(case("CORE-01"), case("CORE-02", "not_run", message="no shared memory"), fill=False)
    older.requirements = older.requirements[:2]
    for text in map(html.unescape, report(tmp_path, chosen, older, checked(name="whole", day=1))):
        for reason in (
            "selection (only CORE-01) left it out",
            "did not have that requirement",
            "no shared memory",
        ):
            assert reason in text


def test_axes_give_their_unit_and_say_when_they_are_logarithmic(tmp_path):
    far = timed({"torch": 10, "mine": 9000}, workers=(1, 2), every_metric=True)
    page, _ = report(tmp_path, far)
    assert page.count("samples a second, logarithmic scale") == 2, "throughput and scaling"
    assert ">peak memory in MB<" in page
    assert "samples a second, logarithmic scale" in (tmp_path / "out/throughput.svg").read_text()


def test_a_plain_name_in_a_link_is_the_newest_whole_run(tmp_path):
    runs = checked(lost_samples()), checked(version="2", day=1), checked(day=2, selection={"quick": True})
    page, _ = report(tmp_path, *runs)
    labels = dict(re.findall(r'<article id="SHARD-02\.(.*?)">.*?· (.*?) ·', page, re.DOTALL))
    assert labels == {"mine": "mine 2", "mine@1.0": "mine 1.0", "mine@1.0-quick": "mine 1.0 (quick)"}


def test_an_audit_leads_with_verdict_picture_fix_and_limits(tmp_path):
    page, _ = report(tmp_path, audited())
    parts = [
        "job has a fault: rank 1 repeats rank 0.",
        "48 samples, 24 repeated",
        "24 lost",
        "Likely fix:</strong> split by rank",
        "SEED-03: one epoch",
    ]
    places = [page.index(part) for part in parts]
    assert places == sorted(places)
    assert 'id="overview"' not in page
    assert dead_links(tmp_path / "out") == []


def test_profiles_and_mean_speeds(tmp_path):
    run = timed(
        {"torch": 100, "mine": 400, "mine/tuned": 800, "good": 200, "ceiling": 1000}, workloads=("a", "b")
    )
    run.measurements[-2].status = "hang"
    run.measurements[1].rounds["samples_per_second"] = [100] * 7
    _, markdown = report(
        tmp_path, checked(lost_samples(source="https://example.org/a#b")), checked(name="good"), run
    )
    assert table_of(markdown, "Verdicts") == [
        "| good 1.0 | core, distributed | none | none | none | 2x (1 of 2, 1 failed) "
        "| 2x (1 of 2, 1 failed) |",
        "| mine 1.0 | core | [SHARD-02](https://example.org/a#b) | none | none | 8x † | 2x † |",
        "| torch 1.0 | not checked | | | | 1x | 1x |",
    ]
    assert "| mine † | 400 | 400 to 400 | 4x | 4x | 40% |" in markdown
    assert "mine (tuned) †" in (tmp_path / "out" / "throughput.svg").read_text(encoding="utf-8")


def test_a_hang_an_inherited_fault_and_a_race_are_shown_as_such(tmp_path):
    failures = (
        lost_samples(breakdown="hung", passed_reruns=3, failed_reruns=1),
        case("CORE-01", "fail", inherited_from="torch's DataLoader"),
        case("CORE-02", "fail"),
    )
    page, markdown = report(tmp_path, checked(*failures))
    assert "| none | CORE-02; from torch's DataLoader: CORE-01; flaky: SHARD-02 (hang) | none |" in markdown
    for text in (page, markdown):
        assert "intermittent, failed in 2 of 5 runs" in text
        assert "The job hangs." in text
        assert "never sees some samples" not in text


def test_the_frames_are_the_csv_tables(tmp_path):
    report(tmp_path, checked(lost_samples()), timed({"torch": 100, "mine": 400}, noise=0.1))
    for name, frame in vars(load(tmp_path / "results")).items():
        table = pd.read_csv(tmp_path / "out" / f"{name}.csv")
        assert list(table) == list(frame)
        assert len(table) == len(frame) > 0
        numbers = frame.select_dtypes("float")
        pd.testing.assert_frame_equal(table[list(numbers)], numbers)


def test_hosts_and_settings_are_never_mixed(tmp_path):
    slow, fast = (
        timed({"torch": 10, "mine": 20}, day=2),
        timed({"torch": 900, "mine": 2700}, machine="host-b"),
    )
    quick = timed({"torch": 10, "mine": 50}, day=3, settings={"quick": True})
    _, markdown = report(tmp_path, slow, fast, quick)
    assert "| Implementation | host-a | host-b | host-a, quick |" in markdown
    assert "| mine 1.0 | 2x | 3x | 5x |" in markdown


def test_a_ratio_is_never_taken_across_runs(tmp_path):
    speed = load(save(tmp_path, timed({"torch": 10}), timed({"mine": 20}, day=1))).speed
    assert speed.set_index("implementation").to_baseline.isna().to_dict() == {"mine": True, "torch": False}


def shown(tmp_path, *results, **options):
    profiles = load(save(tmp_path, *results), **options).profiles.query("profile == 'core'")
    return sorted(zip(profiles.version, profiles.standing, strict=True))


def test_the_newest_run_is_shown(tmp_path):
    runs = checked(case("CORE-01", "fail")), checked(day=1)
    assert shown(tmp_path, *runs) == [("1.0", "met")]
    assert shown(tmp_path, *runs, every_run=True) == [("1.0", "met"), ("1.0", "not met")]


@pytest.mark.parametrize(
    "fields", [{"selection": {"quick": True}}, {"complete": False}, {"environment": {"machine": "b"}}]
)
def test_a_newer_part_or_another_machine_hides_no_failure(tmp_path, fields):
    assert ("1.0", "not met") in shown(tmp_path, checked(case("CORE-01", "fail")), checked(day=1, **fields))


def test_old_versions_give_way_but_not_those_of_one_nightly_run(tmp_path):
    nightly = shown(tmp_path / "a", *(checked(version=str(day), day=day) for day in range(9)))
    assert [version for version, _ in nightly] == ["6", "7", "8"]
    assert len(shown(tmp_path / "b", *(checked(version=str(number)) for number in range(9)))) == 9


@pytest.mark.parametrize("count", [6, 7, 9, 20, 101])
def test_the_interval_is_the_order_statistic_one(count):
    values = list(range(count))
    assert estimate(values)[1:] == tuple(quantile_test(values).confidence_interval(0.95))


def test_few_rounds_give_their_range():
    assert (estimate([3, 1, 2]), estimate([5])) == ((2, 1, 3), (5, 5, 5))


def test_a_long_share_keeps_its_repeated_samples_in_the_picture():
    ((_, chips),) = picture({"shares": {"rank 0": list(range(1000))}, "repeated": [900]}).rows
    assert [(chip.text, chip.kind) for chip in chips[-3:]] == [
        ("…", "gap"),
        ("900", "repeated"),
        ("…", "gap"),
    ]


def test_misshapen_evidence_is_printed_as_it_is(tmp_path):
    page, _ = report(
        tmp_path, checked(case("CORE-01", "fail", evidence={"shares": [1, 2], "lost": 3, "setup": "x"}))
    )
    assert "shares: [1, 2]\nlost: 3" in page


def test_a_reproduction_is_linked_from_where_the_page_is(tmp_path):
    (tmp_path / "my script.py").touch()
    page, markdown = report(tmp_path, checked(lost_samples(reproduction="my script.py")))
    assert 'href="../my%20script.py"' in page
    assert "(../my%20script.py)" in markdown


def test_users_text_stays_text(tmp_path):
    text = '=1+1 <blink onblur="x">|*a* _b_ `c` [d](e) $\\f$ &amp; </script> ``` {{ 7*7 }} 名'
    argv = ["loaderproof", "--impl", text, "$(date)"]
    fields = dict.fromkeys(["message", "source", "known_reason"], text) | {
        "reproduction": "javascript:void(0)"
    }
    failure = case(
        "CORE-01", "fail", {text: text}, rerun=argv, evidence={"shares": {text: [text]}, text: text}, **fields
    )
    run = timed(
        {"torch": 1, "<blink>$\\f$名": 2}, workloads=(text,), machine="<blink>", settings={text: text}
    )
    page, markdown = report(tmp_path, checked(failure, name=text, environment={text: text}), run)
    verdict = compare(save(tmp_path / "old", checked(name=text, day=-1)), tmp_path / "results").markdown

    for document in (page, GITHUB.render(markdown), GITHUB.render(verdict)):
        assert not tags(document) & {"blink", "onblur"}
        assert 'href="javascript' not in document
        assert text in html.unescape(document)
    for document, pattern in ((page, '"rerun">(.*?)</pre>'), (GITHUB.render(markdown), 'sh">(.*?)\n</code>')):
        assert shlex.split(html.unescape(re.search(pattern, document)[1])) == argv
    for table in (tmp_path / "out").glob("*.csv"):
        cells = {cell for row in csv.reader(table.read_text(encoding="utf-8").splitlines()) for cell in row}
        assert f"'{text}" in cells
        assert not any(cell.startswith("=") for cell in cells)


def test_runs_with_nothing_to_show_still_give_a_page(tmp_path):
    crashed = timed({"mine": 1, "zero": 0}, workloads=("a", "b"))
    for measurement in crashed.measurements[:3]:
        measurement.status, measurement.message = "crash", "Segmentation fault"
    page, _ = report(tmp_path, checked(fill=False), crashed, timed({}, machine="idle"))
    assert "No case was run" in page
    assert "3 cases gave no result" in page


def test_a_run_that_timed_only_resuming_is_shown_but_is_not_the_headline(tmp_path):
    resumed = timed({"mine": 1}, day=1, settings={"resume": True})
    resumed.measurements[0].rounds = {"first_batch": [0.25]}
    page, markdown = report(tmp_path, timed({"torch": 1, "mine": 2}), resumed)
    assert (
        markdown.index("| mine 1.0 | 2x |") < markdown.index("host-a, resume") < markdown.index("| 250 ms |")
    )
    assert "<summary>Time to the first batch</summary>" in page


def test_names_in_a_requirement_are_set_as_code(tmp_path):
    result = checked()
    title = "`a_b` has no `len`, <blink> or `<b>` _"
    result.requirements = [
        requirement.model_copy(update={"title": title}) for requirement in result.requirements
    ]
    page, markdown = report(tmp_path, result)
    for document in (page, GITHUB.render(markdown)):
        assert "<code>a_b</code> has no <code>len</code>, &lt;blink&gt; or `&lt;b&gt;` _" in document
