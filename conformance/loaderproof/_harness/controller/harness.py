"""Runs scenarios against one implementation, and keeps their histories for every case that shares one."""

import copy
import itertools
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from loaderproof._adapters.loading import AdapterError
from loaderproof._contract import Promises, Unsupported
from loaderproof._harness.controller.host import HostWatch
from loaderproof._harness.controller.job import Job
from loaderproof._harness.controller.server import Server
from loaderproof._harness.errors import HarnessError, HostShort
from loaderproof._harness.target import Target
from loaderproof._history import Breakdown, History
from loaderproof._remote.program import Program, RunSpec
from loaderproof._scenarios.base import Scenario

S = TypeVar("S", bound=Scenario)
P = TypeVar("P", bound=Program)


class BrokeDown(Exception):
    """A run that had to finish crashed or hung."""

    def __init__(self, scenario: Scenario, breakdown: Breakdown) -> None:
        super().__init__(breakdown.message)
        self.scenario, self.breakdown = scenario, breakdown


class Harness:
    """Raises AdapterError if the implementation cannot be imported."""

    def __init__(self, target: Target, timeout_scale: float = 1.0, *, interpreters: int = 1) -> None:
        """Several `interpreters` fork the ranks in turn, so that the ranks hash strings differently."""
        self.target, self.timeout_scale = target, timeout_scale
        # A short path: loaders put sockets below it, and a socket's path may have about 100 bytes.
        self._root = Path(tempfile.mkdtemp(prefix="lp-"))
        self._numbers = itertools.count()
        self._terms: dict[Scenario, tuple[Any, Promises]] = {}
        self._histories: dict[tuple[Scenario, int], History[Any] | Unsupported | HostShort] = {}
        self.memo: dict[Any, Any] = {}
        """For what else cases share, such as runs that depend on one another."""
        self._servers: list[Server] = []
        try:
            self._servers.extend(Server(target, self._root, timeout_scale) for _ in range(interpreters))
            *_, self.description = (server.await_import() for server in self._servers)
            """The implementation's name and version, and those of its python, torch and numpy."""
        except BaseException:
            self.close(wait=0)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self, wait: float = 10.0) -> None:
        for server in self._servers:
            server.close(wait)
        shutil.rmtree(self._root, ignore_errors=True)

    def promises(self, scenario: Scenario) -> Promises:
        """Raises Unsupported, at no more cost than a call of the adapter."""
        return self._negotiate(scenario)[1]

    def allows_concurrent_runs(self) -> bool:
        return bool(self._live_servers()[0].ask("concurrent", None))

    def supports(self, scenario: Scenario) -> bool:
        try:
            self.promises(scenario)
        except Unsupported:
            return False
        return True

    def run(self, scenario: S, repeat: int = 0) -> History[S]:
        """The history of a run that finished. Each `repeat` is another run, from other global generators."""
        history = self.attempt(scenario, repeat)
        if history.breakdown is not None:
            raise BrokeDown(scenario, history.breakdown)
        return history

    def attempt(self, scenario: S, repeat: int = 0) -> History[S]:
        """As `run`, but a crash or a hang is left in the history for the caller to check."""
        key = self._negotiate(scenario)[0], repeat
        if key not in self._histories:
            try:
                with self.start(scenario, repeat) as job:
                    self._histories[key] = job.history()
            except (Unsupported, HostShort) as refusal:
                self._histories[key] = refusal
        if isinstance(found := self._histories[key], Unsupported | HostShort):
            raise type(found)(*found.args)
        return found

    def again(self) -> Self:
        """A harness on the same servers that makes every run anew. It is not to be closed."""
        other = copy.copy(self)
        other._histories, other.memo = {}, {}
        return other

    def forget(self) -> None:
        """Drop every history, promise and file of the runs so far."""
        for folder in self._root.glob("[0-9]*/"):
            shutil.rmtree(folder, ignore_errors=True)
        self._terms.clear()
        self._histories.clear()
        self.memo.clear()

    def new_folder(self) -> Path:
        """An empty folder that lasts as long as the harness."""
        folder = self._root / str(next(self._numbers))
        folder.mkdir()
        return folder

    @contextmanager
    def start(
        self,
        program: P,
        repeat: int = 0,
        *,
        inputs: Any = None,
        workdir: Path | None = None,
        hash_alike: bool = False,
    ) -> Iterator[Job[P]]:
        """A live run that is shared with no other case. Pass an earlier run's `workdir` to skip `prepare`.

        With `hash_alike`, one interpreter forks all ranks.
        Raises HostShort, in place of whatever was made of the run, if the host ran out of something.
        """
        host = HostWatch()
        settled: Any
        settled, promises = (
            self._negotiate(program) if isinstance(program, Scenario) else (program, Promises())
        )
        run_spec = RunSpec(
            implementation=self.target.spec,
            program=settled,
            folder=self.new_folder(),
            workdir=workdir or self.new_folder(),
            prepare=workdir is None,
            repeat=repeat,
            port=free_port(),
            inputs=inputs,
        )
        job: Job[P] = Job(run_spec, promises, self.timeout_scale, host)
        try:
            job.launch(self._live_servers()[: 1 if hash_alike else settled.ranks])
            yield job
        except Exception as error:
            job.check_host(error)
            raise
        else:
            job.check_host()
        finally:
            job.stop()

    def _negotiate(self, scenario: S) -> tuple[S, Promises]:
        if scenario not in self._terms:
            self._terms[scenario] = self._live_servers()[0].ask("promises", (scenario, self._root))
        return self._terms[scenario]

    def _live_servers(self) -> list[Server]:
        for at, server in enumerate(self._servers):
            if not server.alive:
                server.close()
                try:
                    self._servers[at] = Server(self.target, self._root, self.timeout_scale)
                    self._servers[at].await_import()
                except AdapterError as error:
                    raise HarnessError(str(error)) from None
        return self._servers


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
