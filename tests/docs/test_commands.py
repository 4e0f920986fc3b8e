"""Each command of the manual runs in a reader's folder, cut down to a few cases or rounds."""

import configparser
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from loaderproof._remote.cluster import network
from tests.docs.manual import PAGES, ROOT, block, blocks

BOOTSTRAP = "python3 -m venv .venv && .venv/bin/pip install -q tox && "
# The audit's tests run its page; .ci/run is the command that runs the tests.
COMMANDS = sorted(
    {
        line.partition("  #")[0].strip()
        for page in PAGES
        if page != "docs/audit.md"
        for text in blocks(page, "sh")
        for line in text.splitlines()
    }
    - {f"{BOOTSTRAP}.venv/bin/tox -e test"}
)
SMALL_NIGHT = """
schema = 1
check = { only = ["CORE-02"], quick = true }
bench = { workloads = ["tokens"], quick = true, extra_minutes = 0.05 }
implementation = [{ name = "reference" }]
"""


def through_tox(words):
    """What tox runs for them, here in the interpreter that is installed already."""
    (tox := configparser.ConfigParser(interpolation=None)).read(ROOT / "tox.ini")
    return shlex.split(tox[f"testenv:{words[2]}"]["commands"].replace("{posargs}", shlex.join(words[4:])))


def cut_down(command):
    words = shlex.split(command.removeprefix(BOOTSTRAP))
    words = through_tox(words) if words[0].endswith("tox") else words
    if words[1] == "check":
        words += ["--quick", *([] if {"--only", "--profile"} & set(words) else ["--only", "CORE-02"])]
    elif words[1] == "bench":
        words += ["--quick", "--rounds", "1", "--round-seconds", "0.005"]
        words += [] if {"--workload", "--resume"} & set(words) else ["--workload", "tokens"]
    elif words[1].endswith("run_all.py"):
        words += ["torch/seed_plus_epoch.py"]
    elif words[1].endswith("publish.py") and len(words) == 2:
        words += ["--render"]
    command = [Path(sys.executable).with_name(words[0]), *words[1:]]
    if words[1] == "examples/ray_workers.py":  # with a home for the token that Ray writes
        return [sys.executable, network.__file__, "env", "HOME=.", command[0], ROOT / words[1], *words[2:]]
    return command


@pytest.fixture
def folder(tmp_path):
    for name in ("results", "other-host", "last-week"):
        shutil.copytree(ROOT / "tests/reports/samples/v1", tmp_path / name)
    shutil.copytree(ROOT / "reports/published", tmp_path / "reports/published")
    (tmp_path / "my_adapter.py").write_text(block("docs/adapters.md", "python"))
    (tmp_path / "clips.py").write_text(blocks("docs/benchmarks.md", "python")[-1])
    (tmp_path / "nightly.toml").write_text(SMALL_NIGHT)
    (tmp_path / "clips").mkdir()
    for number in range(500):
        np.save(tmp_path / "clips" / f"{number}.npy", np.zeros(16_000, np.int16))
    return tmp_path


def finish(folder, words):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True, timeout=1800)


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r".*tox -e test$", "".join(blocks("README.md", "sh")), re.MULTILINE)
    assert (ROOT / ".ci/run").read_text().endswith(f"{command}\n")


def test_no_file_is_in_the_way_of_the_readmes_environment():
    assert not (ROOT / ".venv").is_file()


@pytest.mark.exhaustive
@pytest.mark.parametrize("command", COMMANDS)
def test_command_runs(command, folder):
    done = finish(folder, words := cut_down(command))
    if done.returncode == network.REFUSED:
        pytest.skip(done.stderr)
    may_find_faults = words[1] == "check" and "--impl" in words and "--known-failures" not in words
    assert done.returncode in ((0, 1) if may_find_faults else (0,)), done.stdout + done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.exhaustive
def test_the_suite_runs_in_a_readers_pytest(folder):
    (folder / "test_mine.py").write_text(block("docs/checking.md", "python"))
    (folder / "known-failures.toml").write_text("schema = 1\n")
    done = finish(folder, [sys.executable, "-m", "pytest", "test_mine.py", "-k", "CORE-02"])
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed" in done.stdout
