"""The parent of one run: it launches the ranks, records their exits, and leaves nothing alive."""

import contextlib
import ctypes
import os
import select
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from loaderproof._contract import Adapter, Unsupported
from loaderproof._history import events
from loaderproof._remote.launchers import LAUNCHERS
from loaderproof._remote.program import RunSpec
from loaderproof._remote.stacks import STACKS_VARIABLE, enable_stack_dumps

_PR_SET_CHILD_SUBREAPER = 36
# These unlink a dead loader's shared memory and then leave, so they get a moment to do it.
_CLEANERS = (b"resource_tracker", b"torch_shm_manager")
_CLEANER_SECONDS = 2.0
# Only the last lines are ever shown, and a loader that prints in a loop would fill the disk.
_MOST_OUTPUT = 16 * 2**20
_TRIM_SECONDS = 0.1


def supervise(run_spec: RunSpec, adapter: Adapter, part: slice, lifeline: int) -> NoReturn:
    """Runs its `part` of the ranks until `lifeline` closes, as it does if the checking process is killed."""
    _isolate(run_spec)
    wakeup, wakeup_writer = os.pipe()
    os.set_blocking(wakeup_writer, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
    own = (lifeline, wakeup, wakeup_writer)
    groups: list[int] = []

    def run_all(bodies: list[tuple[int, Callable[[], None]]], recorded: bool) -> bool:
        running: dict[int, int] = {}
        for index, body in bodies:
            pid = _fork(body, next(iter(running), 0), own)
            running[pid] = index
        groups.append(next(iter(running)))
        if recorded:
            events.append(run_spec.folder, events.Launched(groups[-1]))
        succeeded = True
        while running:
            if not _await_child(lifeline, wakeup):
                return False
            for pid, code in _reap():
                if pid in running:
                    index, succeeded = running.pop(pid), succeeded and code == 0
                    if recorded:
                        events.append(run_spec.folder, events.Exited(code), index)
        return succeeded

    needs_preparing = run_spec.prepare and type(adapter).prepare is not Adapter.prepare
    if not needs_preparing or run_all([(0, lambda: _prepare(run_spec, adapter))], False):
        run_all(list(enumerate(LAUNCHERS[run_spec.program.launcher](run_spec, adapter)))[part], True)
    events.append(run_spec.folder, events.Over())
    while _await_child(lifeline, wakeup):
        _reap()
    kill_descendants(groups)
    os._exit(0)


def _await_child(lifeline: int, wakeup: int) -> bool:
    """Wait for a child to end, and keep the output short meanwhile. False once the lifeline has closed."""
    while not (ready := select.select([lifeline, wakeup], [], [], _TRIM_SECONDS)[0]):
        if os.fstat(1).st_size > _MOST_OUTPUT:
            os.ftruncate(1, 0)
    return lifeline not in ready and bool(os.read(wakeup, 4096))


def adopt_orphans() -> None:
    """They become children of this process, where the leak scan and the final kill find them."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _isolate(run_spec: RunSpec) -> None:
    os.setsid()
    adopt_orphans()
    output = os.open(run_spec.output, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    tempfile.tempdir = os.environ["TMPDIR"] = str(run_spec.folder)
    os.environ[STACKS_VARIABLE] = str(run_spec.stacks)
    enable_stack_dumps()


def _fork(body: Callable[[], None], group: int, inherited: tuple[int, ...]) -> int:
    if (pid := os.fork()) == 0:
        with contextlib.suppress(OSError):
            os.setpgid(0, group)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` leaves it ignored
        for descriptor in inherited:
            os.close(descriptor)
        body()
        os._exit(0)
    with contextlib.suppress(OSError):
        os.setpgid(pid, group)
    return pid


def _prepare(run_spec: RunSpec, adapter: Adapter) -> None:
    try:
        for setup in run_spec.program.setups_to_prepare(run_spec.folder, run_spec.workdir):
            setup.workdir.mkdir(exist_ok=True)
            adapter.prepare(setup)
    except Unsupported as refusal:
        events.append(run_spec.folder, events.Refused(str(refusal)))
        os._exit(1)
    except Exception:
        failure = events.HarnessFailed(f"the adapter's prepare() failed:\n{traceback.format_exc()}")
        events.append(run_spec.folder, failure)
        os._exit(1)


def _reap() -> list[tuple[int, int]]:
    ended = []
    with contextlib.suppress(ChildProcessError):
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            ended.append((found[0], os.waitstatus_to_exitcode(found[1])))
    return ended


def kill_descendants(groups: list[int]) -> None:
    listing = Path(f"/proc/self/task/{os.getpid()}/children")
    spare_until = time.monotonic() + _CLEANER_SECONDS
    while listing.exists() and (children := listing.read_text().split()):
        for pid in children:
            with contextlib.suppress(OSError):
                command = Path(f"/proc/{pid}/cmdline").read_bytes()
                if time.monotonic() > spare_until or not any(name in command for name in _CLEANERS):
                    os.kill(int(pid), signal.SIGKILL)
        time.sleep(0.002)
        _reap()
    if not listing.exists():
        for group in groups:
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGKILL)
