"""The reference passes the quick cases, and other loaders, installed as a user would, keep their verdicts."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.peers

ROOT = Path(__file__).parents[2]
PUBLISHED = ROOT / "reports" / "published"
# The three that are cheapest to check: threads, tar files and torch's own.
PEERS = ("spdl", "webdataset", "torch")


@pytest.fixture(scope="module")
def quick_runs(tmp_path_factory):
    """Side by side, since each spends much of its time waiting: for torchrun, or out a hang that it finds."""
    runs = {}
    for name in ("reference", *PEERS):
        out = tmp_path_factory.mktemp(name)
        known = [f"--known-failures={PUBLISHED}/known-failures/{name}.toml"] if name in PEERS else []
        command = [
            sys.executable,
            "-m",
            "loaderproof",
            "check",
            f"--impl={name}",
            "--install",
            "--quick",
            *known,
        ]
        with (out / "log").open("w") as log:
            runs[name] = out, subprocess.Popen([*command, f"--out={out}"], stdout=log, stderr=log)
    yield runs
    for _, process in runs.values():
        process.terminate()
        process.wait()


def cases_of(run):
    out, process = run
    assert process.wait(timeout=1800) == 0, (out / "log").read_text()
    (path,) = out.glob("*.conformance.json")
    return json.loads(path.read_text())["cases"]


def test_the_reference_passes_every_case(quick_runs):
    assert {case["outcome"] for case in cases_of(quick_runs["reference"])} == {"pass"}


def test_from_dataset_passes_on_streams_meshes_and_resumes(tmp_path):
    """The nightly run gives it the whole suite."""
    only = [f"--only={name}" for name in ("CORE-01", "SHARD-12", "CKPT-10", "MESH-03")]
    command = [sys.executable, "-m", "loaderproof", "check", "--impl=reference-dataset", "--quick", *only]
    with (tmp_path / "log").open("w") as log:
        run = tmp_path, subprocess.Popen([*command, f"--out={tmp_path}"], stdout=log, stderr=log)
    assert {case["outcome"] for case in cases_of(run)} == {"pass"}


@pytest.mark.parametrize("peer", PEERS)
def test_a_peer_has_its_known_failures_and_no_others(peer, quick_runs):
    cases = cases_of(quick_runs[peer])
    assert any(case["outcome"] == "pass" for case in cases)
    assert [case["id"] for case in cases if case["outcome"] == "fail" and not case["reproduction"]] == []


def test_one_command_runs_the_reproductions():
    command = [sys.executable, PUBLISHED / "reproductions" / "run_all.py", "torch/seed_plus_epoch.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 of 1 scripts showed their fault" in done.stdout
