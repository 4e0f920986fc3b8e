import json
import subprocess
import sys
from pathlib import Path

import pytest

from loaderproof._harness.environments import availability, resolve_target


@pytest.mark.peers
@pytest.mark.skipif(not availability("torch-xla").ready, reason="torch-xla is not installed; it takes 7 GB")
def test_a_device_loader_without_a_sampler_gives_every_rank_all_the_data(tmp_path):
    mutant = f"{Path(__file__).with_name('no_sampler.py')}:NoSampler@{resolve_target('torch-xla').python}"
    check = [Path(sys.executable).with_name("loaderproof"), "check", "--impl", mutant, "--out", tmp_path]
    done = subprocess.run(
        [*check, "--only", "SHARD-01", "--quick"], capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 1, done.stdout + done.stderr
    (path,) = tmp_path.glob("*.conformance.json")
    (case,) = json.loads(path.read_text())["cases"]
    assert case["outcome"] == "fail"
    assert case["evidence"]["repeated"] == list(range(17))
