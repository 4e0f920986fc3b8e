import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "elastic_ddp.py"
TORCHRUN = "-m torch.distributed.run --nproc-per-node 2 --max-restarts 3 --rdzv-backend c10d"
LOOPBACK = "--rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"


@contextmanager
def training(folder, *arguments):
    """Gives a function that waits for the job and returns what it printed."""
    command = [sys.executable, *TORCHRUN.split(), *LOOPBACK.split(), EXAMPLE, folder, *arguments]
    interface = "lo0" if sys.platform == "darwin" else "lo"
    env = {**os.environ, "GLOO_SOCKET_IFNAME": interface, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    log = folder.with_suffix(".log")

    def output():
        assert job.wait(timeout=600) == 0, log.read_text()
        return log.read_text()

    with log.open("w") as sink, subprocess.Popen(command, env=env, stdout=sink, stderr=sink) as job:
        try:
            yield output
        finally:
            job.terminate()  # torchrun then ends its ranks


def test_a_restart_in_mid_epoch_ends_with_the_same_weights(tmp_path):
    with training(tmp_path / "calm") as calm, training(tmp_path / "rough", "--crash-at", "27") as rough:
        uninterrupted, restarted = calm(), rough()
    assert "resuming" not in uninterrupted
    assert "resuming after step 25, in epoch 1" in restarted
    (digest,) = re.findall(r"weights: [0-9a-f]{64}", uninterrupted)
    assert digest in restarted
