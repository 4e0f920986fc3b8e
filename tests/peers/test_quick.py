"""Other people's loaders, installed as a user would, keep their published verdicts."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.peers

ROOT = Path(__file__).parents[2]
PUBLISHED = ROOT / "reports" / "published"
# The three that are cheapest to judge: threads, tar files and torch's own.
CHEAP = ("spdl", "webdataset", "torch")
# Without the cases that start new interpreters or survey memory, which would take most of the time.
ONLY = (
    "CORE",
    "SEED",
    "MP-01",
    "MP-03",
    "SHARD-01",
    "SHARD-02",
    "SHARD-03",
    "SHARD-06",
    "FAULT-02",
    "FAULT-04",
)


def check(out, *arguments):
    command = [Path(sys.executable).with_name("loaderproof"), "check", "--out", out, *arguments]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def cases_in(out):
    (path,) = out.glob("*.conformance.json")
    return json.loads(path.read_text())["cases"]


@pytest.fixture(scope="module")
def quick_runs(tmp_path_factory):
    """Side by side, since each spends much of its time waiting out the hangs that it finds."""
    runs, only = {}, [f"--only={each}" for each in ONLY]
    for peer in CHEAP:
        out, known = tmp_path_factory.mktemp(peer), PUBLISHED / "known-failures" / f"{peer}.toml"
        runs[peer] = out, check(out, "--impl", peer, "--install", "--quick", "--known-failures", known, *only)
    yield runs
    for _, process in runs.values():
        process.terminate()
        process.communicate()


@pytest.mark.parametrize("peer", CHEAP)
def test_quick_run_finds_the_known_failures_and_no_others(peer, quick_runs):
    out, process = quick_runs[peer]
    output = process.communicate(timeout=1800)[0]
    assert process.returncode == 0, output
    cases = cases_in(out)
    assert any(case["outcome"] == "pass" for case in cases)
    assert [case["id"] for case in cases if case["outcome"] == "fail" and not case["reproduction"]] == []


def test_one_command_runs_the_reproductions():
    command = [sys.executable, PUBLISHED / "reproductions" / "run_all.py", "torch/seed_plus_epoch.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 of 1 scripts showed their fault" in done.stdout
