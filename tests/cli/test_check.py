"""The command, as a user runs it. Each run imports torch, so each test asks several things of it."""

import re
import signal
from xml.etree import ElementTree

import psutil
import pytest

from loaderproof._session.lookup import cases_of
from loaderproof_reports._formats.conformance import ConformanceResult

ORDER_CASES = [case.id for case in cases_of("CORE-02")]


def test_a_failure_is_told_then_spared_whatever_pytest_settings_lie_about(user):
    check = ["check", "--impl", "toys.py:Backwards", "--only", "core-02"]
    failed = user.call(*check, "--write-known-failures", "known.toml")

    assert failed.returncode == 1
    for words in (
        "\nCORE-02: ",
        "not met",
        "Verdict: differs from the rule",
        "In training: Predictions",
        "Smallest failing setup: size=",
    ):
        assert words in failed.stdout
    assert "Rerun: loaderproof check --impl toys.py:Backwards --only 'CORE-02[size=" in failed.stdout
    stored = ConformanceResult.read(user.folder / "results/toy.conformance.json")
    assert stored.digest == stored.cases_digest()
    suite = ElementTree.parse(user.folder / "results/toy.junit.xml").find("testsuite")
    assert (int(suite.get("tests")), int(suite.get("failures"))) == (len(ORDER_CASES), len(ORDER_CASES) - 1)

    user.write("conftest.py", "raise SystemExit('the conftest was read')")
    user.write("pytest.ini", "[pytest]\naddopts = --no-such-flag")
    user.env |= {"PYTEST_ADDOPTS": "-k nothing", "PYTEST_PLUGINS": "no_such_plugin"}
    (user.folder / "results/index.html").unlink()
    spared = user.run(*check, "--only", "MP-01", "--known-failures", "known.toml")

    assert spared.returncode == 0, spared.stdout + spared.stderr
    assert {(case["outcome"], case["known"]) for case in user.result()["cases"]} == {
        ("pass", False),
        ("fail", True),
        ("unsupported", False),
    }
    assert user.result()["complete"]
    assert "CORE-02    1 passed" in spared.stderr
    assert "\x1b" not in spared.stdout + spared.stderr
    assert spared.stdout.endswith("Report: results/index.html\n")
    assert "toy" in (user.folder / "results/index.html").read_text()


def test_an_entry_is_stale_only_if_its_unselected_cases_pass_too(user):
    user.write("known.toml", '[[failure]]\nid = "CORE-02"')
    both = ["--impl", "toys:Backwards", "--impl", "toys:Right"]

    done = user.call("check", *both, "--only", "CORE-02", "--quick", "--known-failures", "known.toml")

    assert done.returncode == 1
    stale = [line for line in done.stdout.splitlines() if "remove it" in line]
    assert stale == ["toy-2: CORE-02 is listed as a known failure but passes; remove it from known.toml."]
    assert user.outcomes("toy") == user.outcomes("toy-2") == {"CORE-02": "pass"}


def test_a_failed_import_stops_no_other_and_an_unselected_crash_is_reported(user):
    user.write("broken.py", "import no_such_library")
    user.env["PYTHONIOENCODING"] = "ascii"

    done = user.run("check", "--impl", "broken.py:Mine", "--impl", "toys:Crashes", "--only", "CORE-02[]")

    assert done.returncode == 2
    assert "No module named 'no_such_library'" in done.stderr
    assert "Traceback" not in done.stderr
    assert "fails CORE-01." in done.stdout
    assert user.outcomes("_crash_red_") == {"CORE-01": "fail", "CORE-02": "not_run"}
    assert r"no luck \x1b[2J\x00 [bold] \xe9" in done.stdout
    assert "limits name 'SEED-3', which is no requirement; the nearest is 'SEED-03'." in done.stderr
    assert len(ElementTree.parse(user.folder / "results/_crash_red_.junit.xml").findall(".//failure")) == 1


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (
            ["--impl", "toys:Right", "--only", "MP-01", "--quick"],
            2,
            "toy 1.0: 1 unsupported.*No case could be checked",
        ),
        (["--impl", "toys:Right", "--profile", "distributed"], 1, "does not meet the profile distributed"),
        (["--impl", "toys:CannotPromise", "--only", "CORE-02"], 3, "KeyError: 'oops'"),
    ],
    ids=["nothing checked", "profile not met", "harness error"],
)
def test_exit_codes_without_a_failure(user, arguments, code, words):
    done = user.call("check", *arguments)
    assert done.returncode == code
    assert re.search(words, done.stdout, re.DOTALL)


def test_an_interruption_keeps_the_results_and_leaves_no_process(user):
    process = user.start("check", "--impl", "toys:Hangs", "--only", "CORE-02", "--timeout-scale", "100")
    user.wait_for("hanging", process)
    family = psutil.Process(process.pid).children(recursive=True)
    assert int((user.folder / "hanging").read_text()) in [each.pid for each in family]

    process.send_signal(signal.SIGTERM)
    done = user.finish(process)

    assert done.returncode == 130
    assert "Traceback" not in done.stderr
    assert [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE] == []
    assert user.outcomes() == dict.fromkeys(ORDER_CASES, "not_run") | {"CORE-02": "pass"}
    assert not user.result()["complete"]
    assert user.result()["cases"][0]["rerun"][-4:] == ["--timeout-scale", "100", "--only", "CORE-02[]"]
