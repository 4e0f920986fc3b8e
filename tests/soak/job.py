"""Some ranks, forked from this process and told in step what to do."""

import contextlib
import multiprocessing
import multiprocessing.popen_fork  # or each rank imports it anew
import os
import re
import signal
import tempfile
from pathlib import Path

import psutil

from loaderproof._harness.controller.watchdog import dump_stacks
from loaderproof._probes.touches import wait_until
from loaderproof._remote.stacks import STACKS_VARIABLE
from tests.soak.model import Failure
from tests.soak.rank import serve

# A forked process shows its ancestors' frames, which say nothing of a hang.
_SCAFFOLD = re.compile(
    r".*(tests/soak/|runpy|concurrent/futures/|multiprocessing/(process|context|popen)).*\n"
)


def _alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Job:
    def __init__(self, loader_class, sequence, layout, patience):
        self.mesh = layout.ranks, layout.replicas
        self.patience, self.folder = patience, tempfile.TemporaryDirectory(prefix="soak-")
        self.stacks, store = Path(self.folder.name, "stacks"), Path(self.folder.name, "store")
        os.environ[STACKS_VARIABLE] = str(self.stacks)
        context = multiprocessing.get_context("fork")
        self.processes, self.connections = [], {}
        for index in range(layout.processes):
            self.connections[index], theirs = context.Pipe()
            arguments = theirs, loader_class, sequence, layout, index, store
            process = context.Process(target=self._serve, args=arguments)
            process.start()
            theirs.close()
            self.processes.append(process)

    def _serve(self, *arguments):
        for inherited in self.connections.values():
            inherited.close()  # so that the rank leaves when the soak is killed
        with contextlib.suppress(EOFError, ConnectionError):
            serve(*arguments)

    def attempt(self, method, *arguments):
        """For each living rank, what the method returned and the traceback of what it raised."""
        try:
            for connection in self.connections.values():
                connection.send((method, arguments))
            return {index: self._answer(index, method) for index in self.connections}
        except (EOFError, ConnectionError):
            raise Failure("crash", f"a rank died during {method}") from None

    def call(self, method, *arguments):
        answers = self.attempt(method, *arguments)
        for index, (_, error) in answers.items():
            if error:
                raise Failure("crash", f"rank {index} raised in {method}:\n{error}")
        return {index: result for index, (result, _) in answers.items()}

    def _answer(self, index, method):
        if not self.connections[index].poll(self.patience):
            names = {self.processes[each].pid: f"rank {each}" for each in self.connections}
            ranks = [psutil.Process(pid) for pid in names]
            stacks = dump_stacks(
                [*ranks, *(c for rank in ranks for c in rank.children())], self.stacks, names
            )
            raise Failure("hang", f"rank {index} did not return from {method}:\n{_SCAFFOLD.sub('', stacks)}")
        return self.connections[index].recv()

    def kill(self, index, victim):
        """Kill one of the rank's children or, after the last of them, the rank itself."""
        rank = psutil.Process(self.processes[index].pid)
        children = sorted(rank.children(), key=lambda child: child.pid)
        if (victim := victim % (len(children) + 1)) < len(children):
            children[victim].kill()
            return
        rank.kill()
        self.connections.pop(index).close()
        if not wait_until(lambda: not any(map(_alive, children)), self.patience):
            raise Failure("leak", f"workers outlived rank {index}, which was killed")

    def shutdown(self):
        for index, leaks in self.call("shutdown").items():
            if leaks:
                raise Failure("leak", f"after shutdown, rank {index} has more than before: {leaks}")

    def end(self):
        for process in self.processes:
            # Not yet waited for, so no other process can have taken its id.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
        for process in self.processes:
            process.join()
            process.close()
        for connection in self.connections.values():
            connection.close()
        self.folder.cleanup()
