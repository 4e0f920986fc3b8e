"""Run the reproductions, each in the environment of the implementation that its folder names.

    python reports/published/reproductions/run_all.py [--install] [FOLDER_OR_SCRIPT ...]

A script shows its fault by printing a line that begins with "FAULT:". The exit code is 1 if one does not.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from loaderproof._adapters import BUILT_IN
from loaderproof._adapters.loading import AdapterError
from loaderproof._harness.environments import resolve_target
from loaderproof._remote.cluster import network

HERE = Path(__file__).resolve().parent
MARK = "FAULT:"
_SECONDS = 240
_AT_ONCE = 2  # many scripts only wait out a hang


def output_of(script: Path, *, install: bool = False) -> str:
    try:
        target = resolve_target(script.parent.name, install=install)
    except AdapterError as error:
        return str(error)
    # A file, not a pipe: some scripts show that a loader leaves processes behind, which would hold it open.
    with tempfile.TemporaryDirectory(prefix="lp-") as folder, tempfile.TemporaryFile() as log:
        command = [target.python, "-P", "-u", str(script)]
        env = target.environ() | {"TMPDIR": folder, "OMP_NUM_THREADS": "1"}
        if BUILT_IN[script.parent.name].on_ray:
            # Without this file, Ray asks the clouds' metadata addresses where it runs.
            Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
            command, env["HOME"] = [sys.executable, network.__file__, *command], folder
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        return log.read().decode(errors="replace")


def fault_in(output: str) -> str | None:
    return next((line for line in output.splitlines() if line.startswith(MARK)), None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="as in grain or torch/orphans.py; all if none is given")
    parser.add_argument("--install", action="store_true", help="build the environments that are missing")
    arguments = parser.parse_args()
    every = {str(path.relative_to(HERE)): path for path in sorted(HERE.glob("*/*.py"))}
    scripts = {} if arguments.names else every
    for wanted in arguments.names:
        found = {name: path for name, path in every.items() if wanted in (name, path.parent.name)}
        if not found:
            parser.error(f"there is no folder or script {wanted!r} in {HERE}")
        scripts |= found
    shown = 0
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        outputs = pool.map(partial(output_of, install=arguments.install), scripts.values())
        for name, output in zip(scripts, outputs, strict=True):
            fault = fault_in(output)
            shown += fault is not None
            print(f"{name}\n    {fault or 'NOT SHOWN: ' + output[-2000:].strip()}", flush=True)
    print(f"{shown} of {len(scripts)} scripts showed their fault.")
    return int(shown < len(scripts))


if __name__ == "__main__":
    sys.exit(main())
