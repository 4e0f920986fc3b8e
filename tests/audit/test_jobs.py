"""`loaderproof watch` on real jobs that are killed and restarted. `tox -e jobs` runs these."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from loaderproof._harness.controller.harness import free_port
from tests.cli.conftest import DEADLINE

pytestmark = pytest.mark.exhaustive

JOBS = Path(__file__).with_name("jobs")
TORCHRUN = "torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port PORT"
ACCELERATE = (
    "accelerate.commands.launch --multi_gpu --num_processes 2 --num_machines 1 --mixed_precision no "
    "--dynamo_backend no --main_process_ip 127.0.0.1 --main_process_port PORT"
)


@pytest.mark.parametrize(
    ("name", "launcher", "needs"),
    [
        ("plain", TORCHRUN, "torch"),
        ("lightning", "", "torchdata"),
        ("accelerate", ACCELERATE, "accelerate"),
        ("trainer", TORCHRUN, "transformers"),
    ],
    ids=["plain", "lightning", "accelerate", "trainer"],
)
def test_a_right_job_passes_and_ends_with_the_weights_of_an_unwatched_one(auditor, name, launcher, needs):
    pytest.importorskip(needs)
    auditor.env |= {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "ACCELERATE_USE_CPU": "true",
        "HF_HUB_OFFLINE": "1",
    }

    def job(folder):
        (auditor.folder / folder).mkdir(exist_ok=True)
        words = f"-m {launcher}".replace("PORT", str(free_port())).split() if launcher else []
        return [sys.executable, *words, str(JOBS / f"{name}_job.py"), folder]

    killed = auditor.run("watch", "--", *job("watched"))
    assert (killed.returncode, "so this is a verdict only on" in killed.stdout) == (2, True), (
        killed.stdout + killed.stderr
    )
    done = auditor.run("watch", "--", *job("watched"))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "loaderproof: warning" not in killed.stderr + done.stderr
    cases = json.loads((auditor.folder / "results/results_train.conformance.json").read_text())["cases"]
    passed = {case["id"]: case["message"] for case in cases if case["outcome"] == "pass"}
    assert {"SHARD-01[check=repeats]", "SHARD-01[check=loss]", "SEED-03", "DATA-02"} <= set(passed), (
        done.stdout
    )
    if name == "trainer":  # It restores the generators only after it has fetched its first batches.
        assert "Not checked: SEED-05: the first batch of start 2" in done.stdout
    else:
        assert "SEED-05" in passed, done.stdout
    assert "no sample lost or repeated" in passed.get("CKPT-01[check=start-2]", ""), done.stdout
    assert "redone on each rank, rightly" in passed["CKPT-01[check=start-2]"]

    for _ in ("killed", "restarted"):
        subprocess.run(
            job("unwatched"), cwd=auditor.folder, env=auditor.env, capture_output=True, timeout=DEADLINE
        )
    watched, unwatched = (auditor.folder / folder / "weights.txt" for folder in ("watched", "unwatched"))
    assert watched.read_text() == unwatched.read_text()
