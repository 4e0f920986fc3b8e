import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "tar_images_ddp.py"
TORCHRUN = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d"
LOOPBACK = "--rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"


def test_two_ranks_see_every_image_in_each_epoch_and_learn(tmp_path):
    command = [sys.executable, *TORCHRUN.split(), *LOOPBACK.split(), shutil.copy(EXAMPLE, tmp_path)]
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=env, **pipes) as job:
        try:
            output = job.communicate(timeout=600)[0]
        finally:
            job.terminate()  # torchrun then ends its ranks
    assert job.returncode == 0, output
    losses = [float(loss) for loss in re.findall(r"epoch \d: 256 images, loss (\S+)", output)]
    assert len(losses) == 3, output
    assert losses[2] < losses[0] / 2
