import re
import shlex

import pytest

from loaderproof_reports._formats.machine import usable_cores

SMALLEST = "CORE-01[size=301,epochs=1,generated=true]"


def test_a_failure_is_shrunk_and_its_command_shows_it_again(user):
    explore = ["check", "--impl", "toys.py:Wraps", "--only", "CORE-01", "--quick"]
    found = user.call(*explore, "--explore", "8", "--seed", "1", "--write-known-failures", "known.toml")

    assert found.returncode == 1, found.stderr
    assert "Explored 8 random setups from seed 1." in found.stdout
    assert user.result()["selection"]["seed"] == 1
    rerun = shlex.split(re.search("Rerun: loaderproof (.*)", found.stdout)[1])
    assert rerun[-1] == SMALLEST

    again = user.call(*rerun, "--known-failures", "known.toml")
    assert again.returncode == 0, again.stdout + again.stderr
    assert user.outcomes() == {SMALLEST: "fail"}
    largest = "Largest job tested: 1 rank, 1 node, 0 workers, 301 samples, 1 epoch and batches of 1,"
    assert largest in again.stdout
    assert largest in (user.folder / "results/report.md").read_text()
    assert "301 samples" in (user.folder / "results/index.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--seed", "1"], "add --explore N"),
        (["--explore", "0"], "--explore"),
        (["--explore", "5", "--profile", "core"], "decides no profile"),
        (["--explore", "5", "--only", "RES"], "covers only CKPT-01"),
    ],
)
def test_wrong_usage_is_refused_at_once(user, arguments, words):
    done = user.call("check", *arguments)
    assert done.returncode == 2
    assert words in done.stderr


@pytest.mark.skipif(usable_cores() < 2, reason="one core gets one harness")
def test_two_harnesses_share_the_cases_of_an_adapter_that_allows_it(user):
    done = user.call("check", "--impl", "toys:Concurrent", "--only", "CORE-02", "--only", "CORE-06")

    assert done.returncode == 1
    failed = {id.partition("[")[0] for id, outcome in user.outcomes().items() if outcome == "fail"}
    assert failed == {"CORE-02"}
    assert len(list(user.folder.glob("server-*"))) == 2
    assert "not_run" not in user.outcomes().values()
