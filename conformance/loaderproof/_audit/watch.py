"""`loaderproof watch`: run a job with the recorder in each Python process, then audit the records."""

import json
import os
import signal
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from loaderproof._audit.command import audit_folder
from loaderproof._audit.factory.runs import require_file
from loaderproof._audit.options import RECORDED, Options
from loaderproof._audit.records.folder import NoRecords
from loaderproof._remote.audit.recording.log import PATTERN
from loaderproof._remote.audit.watching.startup import sitecustomize
from loaderproof._util.errors import Exit, UsageError
from loaderproof._util.terminal import complain, note, say
from loaderproof_reports._text import ending

RECORDS = "records"
_LENT = ("loaderproof", "loaderproof_reports")
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_SIGNAL_SECONDS = 0.5
_NOTHING_SEEN = (
    "No loader delivered a batch that could be recorded. watch sees torch's DataLoader and its subclasses, "
    "Accelerate's and DataLoader2, in Python processes that inherit PYTHONPATH; wrap any other in "
    "loaderproof.record."
)


def watch(command: Sequence[str], options: Options, out: Path) -> Exit:
    folder = (out / RECORDS).absolute()
    environment = job_environment(folder, options)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    if earlier := set(folder.rglob(PATTERN)):
        note(
            f"{out} holds records already, so this run is judged as their restart. For a new job, give "
            "another --out."
        )
    code, interrupted = _run(command, environment)
    try:
        verdict = audit_folder(
            folder, options, out, ["loaderproof", "audit", str(out)], name=out.absolute().name
        )
    except NoRecords:
        verdict = Exit.USAGE
    if set(folder.rglob(PATTERN)) == earlier:
        complain(_NOTHING_SEEN)
        verdict = verdict or Exit.USAGE
    if code:
        say(f"The job {ending(code)}, so this is a verdict only on what it read until then.", "yellow")
    if verdict == Exit.FAILED or not (code or interrupted):
        return verdict
    return Exit.INTERRUPTED if interrupted else Exit.USAGE


def job_environment(folder: Path, options: Options) -> dict[str, str]:
    id = options.id
    if id is not None and options.id_is_function:
        file, _, function = id.rpartition(":")
        require_file(file)
        id = f"{os.path.abspath(file)}:{function}"  # the job may change its directory
    homes = {
        spec.name: str(Path(str(spec.origin)).parents[1]) for spec in filter(None, map(find_spec, _LENT))
    }
    stored = {name: getattr(options, name) for name in RECORDED}
    settings = {"folder": str(folder), "id": id, "options": stored, "packages": homes}
    paths = [os.path.dirname(sitecustomize.__file__), os.environ.get("PYTHONPATH", "")]
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        sitecustomize.VARIABLE: json.dumps(settings),
    }


def _run(command: Sequence[str], environment: dict[str, str]) -> tuple[int, bool]:
    """The job's exit code, and whether a signal to this process ended it."""
    received: list[int] = []
    jobs: list[subprocess.Popen[bytes]] = []
    witness = _witness()

    def forward(number: int, frame: object) -> None:
        """A terminal or a scheduler signals every process, and a second signal may mean "quit at once"."""
        nonlocal witness
        received.append(number)
        try:
            witness.wait(_SIGNAL_SECONDS)
        except subprocess.TimeoutExpired:
            for job in jobs:
                job.send_signal(number)
        else:
            witness.communicate()
            witness = _witness()

    heeded = [number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, forward) for number in heeded}
    try:
        jobs.append(subprocess.Popen(command, env=environment, close_fds=False))
        code = jobs[0].wait()
    except OSError as error:
        fix = " To run a script, put python before it." * command[0].endswith(".py")
        raise UsageError(f"Cannot run {command[0]!r}: {error.strerror}.{fix}") from None
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        witness.communicate()
    return code, bool(code and received)


def _witness() -> "subprocess.Popen[bytes]":
    """A process beside the job that dies of any signal that reaches them all, and ends with this one."""
    return subprocess.Popen(["sh", "-c", "ulimit -c 0; read -r line"], stdin=subprocess.PIPE)
