"""The examples of training, run from an installed wheel in a folder outside the checkout."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.reference.blocks.corpora import write

ROOT = Path(__file__).parents[2]
TORCHRUN = [
    *("-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"),
    *("--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """Finds the project in an installed wheel, ahead of the checkout."""
    installed = tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", installed, ROOT], check=True)
    env = os.environ | {
        "PYTHONPATH": str(installed),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    ask = "import dataloader2; print(dataloader2.__file__)"
    assert subprocess.check_output([sys.executable, "-c", ask], env=env, text=True).startswith(str(installed))
    return env


@pytest.fixture
def running(env, tmp_path):
    @contextmanager
    def start(example, *arguments, launcher=()):
        """Gives a function that waits for the job and returns what it printed."""
        script = shutil.copy(ROOT / "examples" / example, tmp_path)
        command, log = [sys.executable, *launcher, script, *arguments], tmp_path / f"{len(arguments)}.log"

        def output():
            assert job.wait(timeout=900) == 0, log.read_text()
            return log.read_text()

        with (
            log.open("w") as sink,
            subprocess.Popen(command, cwd=tmp_path, env=env, stdout=sink, stderr=sink) as job,
        ):
            try:
                yield output
            finally:
                job.terminate()  # a launcher then ends its ranks

    return start


def digest(output):
    (found,) = re.findall(r"weights: [0-9a-f]{64}", output)
    return found


def test_a_restart_in_mid_epoch_ends_with_the_same_weights(running):
    restarting = [*TORCHRUN, "--max-restarts=3"]
    with (
        running("elastic_ddp.py", "calm", launcher=restarting) as calm,
        running("elastic_ddp.py", "rough", "--crash-at", "27", launcher=restarting) as rough,
    ):
        uninterrupted, restarted = calm(), rough()
    assert "resuming" not in uninterrupted
    assert "resuming after step 25, in epoch 1" in restarted
    assert digest(restarted) == digest(uninterrupted)


@pytest.mark.exhaustive
@pytest.mark.skipif(not importlib.util.find_spec("lightning"), reason="lightning is not installed")
def test_lightning_resumes_in_mid_epoch_and_ends_with_the_same_weights(running):
    def train(*arguments):
        with running("lightning_resume.py", *arguments) as output:
            return output()

    assert "after 12 steps" in train("rough", "--stop-at", "12")
    resumed = train("rough")
    assert "Restored all states" in resumed
    assert digest(resumed) == digest(train("calm"))


def test_two_ranks_see_every_image_in_each_epoch_and_learn(running):
    with running("tar_images_ddp.py", launcher=TORCHRUN) as output:
        losses = [float(loss) for loss in re.findall(r"epoch \d: 256 images, loss (\S+)", output())]
    assert len(losses) == 3
    assert losses[2] < losses[0] / 2


def test_buckets_keep_every_line_and_save_most_of_the_padding(running):
    with running("text_buckets.py") as output:
        padding = dict(re.findall(r"(\w+): 2000 lines in \d+ batches, (\d+)% padding", output()))
    assert list(padding) == ["batch", "bucketbatch", "max_token_bucketize"]
    plain, *bucketed = map(int, padding.values())
    assert max(bucketed) < plain / 4


@pytest.mark.exhaustive
def test_pretraining_survives_a_crash_and_goes_on_with_three_ranks(running, tmp_path):
    pages = [{"id": n, "text": page.read_text()} for n, page in enumerate(sorted(ROOT.glob("docs/*.md")))]
    for suffix in "parquet", "jsonl.gz", "tar":
        write(tmp_path / f"pages.{suffix}", pages)

    def train(folder, *arguments, ranks=2):
        launcher = [*TORCHRUN, f"--nproc-per-node={ranks}", "--max-restarts=3"]
        with running(
            "pretrain.py", folder, "*.parquet=5", "*.gz=3", "*.tar=2", *arguments, launcher=launcher
        ) as job:
            return (output := job()), dict(re.findall(r"step (\d+): loss (\S+)", output))

    _, calm = train("calm", "--steps=15")
    output, rough = train("rough", "--steps=15", "--crash-at=7")
    assert "resuming after step 5 on 2 ranks" in output
    assert rough == calm
    assert float(calm["15"]) < float(calm["5"])
    output, _ = train("rough", "--steps=20", ranks=3)
    assert "resuming after step 15 on 3 ranks" in output
    assert sum(map(int, re.findall(r"(\d+) tokens, ", output))) == (15 * 2 + 5 * 3) * 2 * 128
