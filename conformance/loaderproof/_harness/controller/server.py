"""The handle on the server process in which an implementation is imported."""

import multiprocessing
import subprocess
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from loaderproof._adapters.loading import AdapterError
from loaderproof._contract import Unsupported
from loaderproof._harness.errors import HarnessError, HostShort
from loaderproof._harness.target import Target
from loaderproof._probes.pacing import SCALE_VARIABLE

# Importing torch and a large library from a cold network disk takes minutes.
_IMPORT_SECONDS = 300.0
_ANSWER_SECONDS = 60.0
# As under torchrun; a thread pool does not survive a fork.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_REAPER = Path(__file__).with_name("reaper.py")


def last_lines(path: Path, count: int = 30) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as log:
        log.seek(max(0, path.stat().st_size - 16_000))
        return "\n".join(log.read().decode(errors="replace").splitlines()[-count:])


class Server:
    def __init__(self, target: Target, folder: Path, timeout_scale: float) -> None:
        self._scale = max(timeout_scale, 1.0)
        self._log = folder / f"server-{id(self)}.log"
        self._connection: Connection
        self._connection, theirs = multiprocessing.Pipe()
        entry = ["-P", "-m", "loaderproof._remote.entry", "serve", str(theirs.fileno()), target.spec]
        entry += target.framework
        with theirs, self._log.open("wb") as log:
            try:
                self._process = subprocess.Popen(
                    [target.python, *entry],
                    env={**target.environ(), **_ONE_THREAD, SCALE_VARIABLE: str(timeout_scale)},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for the checking process, which ends this one
                )
            except OSError as error:
                raise AdapterError(f"Cannot start {target.python}: {error.strerror}.") from None
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", _REAPER, str(self._process.pid), folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def await_import(self) -> dict[str, str]:
        """The implementation's description. Raises AdapterError if it cannot be imported."""
        try:
            return dict(self._answer(_IMPORT_SECONDS))
        except BaseException as error:
            self.close(wait=0)
            if isinstance(error, HarnessError):
                raise AdapterError(str(error)) from None
            raise

    @property
    def alive(self) -> bool:
        return not self._connection.closed and self._process.poll() is None

    def ask(self, verb: str, argument: Any) -> Any:
        try:
            self._connection.send((verb, argument))
        except OSError as error:
            raise HarnessError(f"The process that holds the implementation is gone ({error}).") from None
        return self._answer(_ANSWER_SECONDS)

    def _answer(self, seconds: float) -> Any:
        try:
            if not self._connection.poll(seconds * self._scale):
                self.close(wait=0)
                raise HarnessError(f"The adapter gave no answer for {seconds * self._scale:g} s.")
            status, value = self._connection.recv()
        except (EOFError, OSError):
            self.close()
            cause = last_lines(self._log, 1) or f"exit code {self._process.returncode}"
            raise HarnessError(f"The process that imports the implementation ended ({cause}).") from None
        except KeyboardInterrupt:
            self.close(wait=0)  # the answer that is still to come would be taken for the next one
            raise
        if status == "ok":
            return value
        raise {"unsupported": Unsupported, "short": HostShort}.get(status, HarnessError)(value)

    def close(self, wait: float = 10.0) -> None:
        """Either way of ending closes the supervisors' lifelines, so every run ends too."""
        self._connection.close()
        try:
            self._process.wait(wait)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        with self._reaper:
            self._reaper.kill()
