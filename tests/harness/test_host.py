"""No loader is accused of what the host lacks."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from loaderproof._harness.controller import host
from loaderproof._harness.errors import HostShort

SHM, DISK, MEMORY, DESCRIPTORS = host.RESOURCES
FACTORY = """
import torch

def make(num_workers):
    return torch.utils.data.DataLoader([torch.zeros(2**23)] * 8, batch_size=4, num_workers=num_workers)
"""


@pytest.mark.parametrize(
    ("resource", "said", "remedy"),
    [
        (SHM, "DataLoader worker (pid 7) is killed by signal: Bus error.", "--shm-size"),
        (DISK, "OSError: [Errno 28] No space left on device", "TMPDIR"),
        (MEMORY, "OSError: [Errno 12] Cannot allocate memory", "container's limit"),
        (DESCRIPTORS, "OSError: [Errno 24] Too many open files", "ulimit -n"),
    ],
)
def test_a_shortage_takes_both_scarcity_and_its_symptom(monkeypatch, resource, said, remedy):
    def watch(*spare):
        amounts = iter(spare)
        monkeypatch.setattr(host, "RESOURCES", [replace(resource, spare=lambda: next(amounts))])
        return host.HostWatch()

    assert resource.spare() > 0
    watch(resource.enough, resource.enough).check(lambda: said)
    watch(resource.least, resource.least).check(lambda: "IndexError")
    with pytest.raises(HostShort, match=remedy):
        watch(resource.enough, resource.least).check(lambda: said)
    with pytest.raises(HostShort, match=remedy):
        watch(resource.least - 1)


def with_small_shm(folder, *arguments):
    """Docker's default, in a mount namespace of its own."""
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"', "sh"]
    if sys.platform != "linux" or subprocess.run([*mount, "true"]).returncode:
        pytest.skip("no mount namespace can be made here")
    command = [*mount, sys.executable, "-m", "loaderproof", *arguments, "--timeout-scale", "0.3"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert "too little free shared memory in /dev/shm (64 MiB)" in done.stderr
    assert "--shm-size" in done.stdout
    return done.returncode, json.loads(next(folder.glob("results/*[es].json")).read_text())


def test_check_does_not_accuse_torch_of_a_small_shm(tmp_path):
    cases = "--only=CORE-08[workers=2,batch_size=4]", "--only=CORE-08[workers=2,hold=views,elements=65536]"
    code, result = with_small_shm(tmp_path, "check", "--impl", "torch", *cases)
    assert code == 0
    assert [case["outcome"] for case in result["cases"]] == ["pass", "not_run"]


@pytest.mark.exhaustive
def test_audit_gives_no_verdict_with_a_small_shm(tmp_path):
    (tmp_path / "large.py").write_text(FACTORY)
    code, result = with_small_shm(tmp_path, "audit", "large.py:make", "--world-size", "1")
    assert (code, {case["outcome"] for case in result["cases"]}) == (2, {"not_run"})


@pytest.mark.exhaustive
def test_bench_does_not_call_a_small_shm_a_crash(tmp_path):
    code, _ = with_small_shm(tmp_path, "bench", "--impl", "torch", "--workload", "large", "--quick")
    rows = json.loads((tmp_path / "results" / "benchmarks.json").read_text())["measurements"]
    assert (code, {row["status"] for row in rows if row["implementation"] == "torch"}) == (2, {"not_run"})
