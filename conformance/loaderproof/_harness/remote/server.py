"""Import torch and the adapter once, then answer the judging process until it hangs up."""

import gc
import importlib
import os
import platform
import sys
import traceback
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from loaderproof._adapters.loading import AdapterError
from loaderproof._contract import Adapter, Promises, Unsupported
from loaderproof._harness.remote.launchers import load_implementation
from loaderproof._harness.remote.run_spec import RunSpec
from loaderproof._harness.remote.supervisor import supervise
from loaderproof._scenarios.base import Scenario

# Loaded on first use otherwise, which each forked rank would pay for again.
_WARM = (
    "numpy.random",
    "multiprocessing.popen_fork",
    "multiprocessing.queues",
    "multiprocessing.synchronize",
    "torch.distributed",
    "torch.utils.data",
)
_CHEAPEST_FIRST = ("fork", "forkserver", "spawn")


def serve(descriptor: int, spec: str) -> None:
    # Forked ranks leave through these frames, so none of them may clean up on the way out.
    connection = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    for name in _WARM:
        importlib.import_module(name)
    try:
        adapter = load_implementation(spec)
    except AdapterError as error:
        connection.send(("error", str(error)))
        return
    connection.send(("ok", _describe(adapter)))
    gc.freeze()  # or each forked process copies torch's pages at its first collection

    lifelines: dict[int, int] = {}
    while (request := _receive(connection)) is not None:
        verb, argument = request
        if verb == "start":
            connection.send(("ok", _start(RunSpec.load(argument), adapter, connection, lifelines)))
        elif verb == "stop":
            os.close(lifelines.pop(argument))
            os.waitpid(argument, 0)
            connection.send(("ok", None))
        else:
            connection.send(_answer_promises(adapter, *argument))
    for pid, lifeline in lifelines.items():
        os.close(lifeline)
        os.waitpid(pid, 0)
    sys.stdout.flush()
    os._exit(0)


def _receive(connection: Connection) -> Any:
    try:
        return connection.recv()
    except (EOFError, ConnectionError):
        return None


def _describe(adapter: Adapter) -> dict[str, str]:
    return {
        "name": str(adapter.name),
        "version": str(adapter.version),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": sys.modules["numpy"].__version__,
    }


def _start(run_spec: RunSpec, adapter: Adapter, connection: Connection, lifelines: dict[int, int]) -> int:
    watched, lifeline = os.pipe()
    sys.stdout.flush()
    sys.stderr.flush()
    if (pid := os.fork()) == 0:
        connection.close()
        for descriptor in (lifeline, *lifelines.values()):
            os.close(descriptor)
        supervise(run_spec, adapter, watched)
    os.close(watched)
    lifelines[pid] = lifeline
    return pid


def _answer_promises(adapter: Adapter, scenario: Scenario, folder: Path) -> tuple[str, Any]:
    try:
        return "ok", _negotiate(adapter, scenario, folder)
    except Unsupported as refusal:
        return "unsupported", str(refusal) or "the adapter gives no reason"
    except Exception:
        return "error", f"the adapter's promises() failed:\n{traceback.format_exc()}"


def _negotiate(adapter: Adapter, scenario: Scenario, folder: Path) -> tuple[Scenario, Promises]:
    """The scenario with its start method settled, and what the adapter promises for it."""
    refusals, threaded = [], []
    for method in [scenario.start_method] if scenario.start_method else _CHEAPEST_FIRST:
        settled = replace(scenario, start_method=method)
        setup = settled.setup(0, folder, folder)
        try:
            # An adapter that never heard of a feature must not meet its values, such as a rank of None.
            plain = replace(setup, rank=0, world_size=scenario.ranks)
            promises = adapter.promises(plain)
            if not isinstance(promises, Promises):
                raise TypeError(f"promises() returned {promises!r} instead of a loaderproof.Promises")
            if lacking := sorted(setup.features - set(promises.features)):
                raise Unsupported(f"the adapter does not offer the feature {' or '.join(lacking)}")
            if promises.worker_kind == "process" or not scenario.prefers_processes:
                return settled, promises
            threaded.append((settled, promises))
        except Unsupported as refusal:
            refusals.append(refusal)
    if threaded:
        return threaded[0]
    raise refusals[-1]
