import contextlib
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

DEADLINE = 600


class User:
    """Someone in a folder of their own, which holds toys.py."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {**os.environ, "LOADERPROOF_CACHE": str(folder / "cache")}
        shutil.copy(Path(__file__).with_name("toys.py"), folder)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def start(self, *arguments, module="loaderproof"):
        command = [sys.executable, "-P", "-m", module, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes)

    def finish(self, process):
        try:
            output = process.communicate(timeout=DEADLINE)
        finally:
            process.kill()
        return subprocess.CompletedProcess(process.args, process.returncode, *output)

    def run(self, *arguments, module="loaderproof"):
        return self.finish(self.start(*arguments, module=module))

    def call(self, *arguments, module="loaderproof"):
        """As `run`, but in this process, which has paid for the command's imports already."""
        logs = [self.folder / "stdout.log", self.folder / "stderr.log"]
        with (
            logs[0].open("w", encoding="utf-8") as stdout,
            logs[1].open("w", encoding="utf-8") as stderr,
            contextlib.chdir(self.folder),
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(stderr),
            mock.patch.dict(os.environ, self.env),
            mock.patch.object(sys, "argv", [module, *arguments]),
            mock.patch.object(signal, "signal"),
            pytest.raises(SystemExit) as ending,
        ):
            runpy.run_module(module, run_name="__main__")
        return subprocess.CompletedProcess(
            arguments, ending.value.code, *(log.read_text("utf-8") for log in logs)
        )

    def wait_for(self, name, process):
        give_up = time.monotonic() + DEADLINE
        while not (self.folder / name).exists():
            assert process.poll() is None, process.communicate()
            assert time.monotonic() < give_up
            time.sleep(0.02)

    def result(self, name="toy"):
        return json.loads((self.folder / "results" / f"{name}.conformance.json").read_text())

    def outcomes(self, name="toy"):
        return {case["id"]: case["outcome"] for case in self.result(name)["cases"]}


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)
