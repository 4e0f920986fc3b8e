"""The ways in which ranks start. Each gives the bodies of the processes for the supervisor to fork."""

import contextlib
import math
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from loaderproof._adapters import BUILT_IN
from loaderproof._adapters.loading import load_adapter
from loaderproof._contract import Adapter
from loaderproof._probes.touches import wait_until
from loaderproof._remote.program import RunSpec, run_rank

Bodies = list[Callable[[], None]]

# The two restarts that a scenario plans, and one for a start that torchrun itself spoils.
_RESTARTS = "3"
# What the ranks and the second agent tell each other: two files of the run, and a variable.
INVITATION, VISITOR_PID, VISITOR_VARIABLE = "visitor.invited", "visitor.pid", "LOADERPROOF_VISITOR"


def load_implementation(spec: str) -> Adapter:
    if spec not in BUILT_IN:
        # Only now, so that a file in the user's folder shadows nothing that torch imports.
        sys.path.insert(0, os.getcwd())
    return load_adapter(spec) if spec else Adapter()


def run_fresh_rank(index: int, folder: Path) -> None:
    """The body of a rank that is a new interpreter."""
    run_spec = RunSpec.load(folder)
    run_rank(run_spec, load_implementation(run_spec.implementation), index)


def run_torchrun(run_spec: RunSpec, *options: str) -> None:
    """The real torchrun, whose agent is spared only the import of torch."""
    from torch.distributed.run import main

    # With the shared store, gloo may dial a dead rank's port after a restart: the launcher's fault.
    os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    loopback = ["--rdzv-backend", "c10d", "--local-addr", "127.0.0.1"]
    main([*loopback, *options, "-m", "loaderproof._remote.entry", "rank", str(run_spec.folder)])


def _fork(run_spec: RunSpec, adapter: Adapter) -> Bodies:
    return [partial(run_rank, run_spec, adapter, index) for index in range(run_spec.program.ranks)]


def _spawn(run_spec: RunSpec, adapter: Adapter) -> Bodies:
    from torch.multiprocessing.spawn import spawn

    return [partial(spawn, run_fresh_rank, (run_spec.folder,), run_spec.program.ranks)]


def _torchrun(run_spec: RunSpec, adapter: Adapter, *options: str) -> Bodies:
    one_node = ["--nproc-per-node", str(run_spec.program.ranks), "--rdzv-endpoint", "127.0.0.1:0"]
    return [partial(run_torchrun, run_spec, *one_node, *options)]


def _restarting(run_spec: RunSpec, adapter: Adapter) -> Bodies:
    return _torchrun(run_spec, adapter, "--max-restarts", _RESTARTS)


def _two_agents(run_spec: RunSpec, adapter: Adapter) -> Bodies:
    """A host, and a visitor that either comes when it is invited or is there until it is preempted."""
    joins = run_spec.program.ranks == 2

    def agent(settings: str) -> None:
        # A node that left holds up the next round until its heartbeats have been missed.
        heartbeats = "" if joins else ",keep_alive_interval=1,keep_alive_max_attempt=4"
        rendezvous = ["--rdzv-endpoint", f"127.0.0.1:{run_spec.port}", "--rdzv-conf", settings + heartbeats]
        run_torchrun(run_spec, "--nnodes", "1:2", "--max-restarts", _RESTARTS, *rendezvous)

    def visitor() -> None:
        from torch.distributed.elastic.multiprocessing import SignalException

        os.environ[VISITOR_VARIABLE] = "1"
        (run_spec.folder / VISITOR_PID).write_text(str(os.getpid()))
        wait_until(lambda: not joins or (run_spec.folder / INVITATION).exists(), math.inf)
        with contextlib.suppress(SignalException):
            agent("is_host=0,last_call_timeout=600")  # so it never starts a round without the host

    return [partial(agent, "is_host=1,last_call_timeout=1"), visitor]


LAUNCHERS: dict[str, Callable[[RunSpec, Adapter], Bodies]] = {
    "fork": _fork,
    "spawn": _spawn,
    "torchrun": _torchrun,
    "restarting": _restarting,
    "two-agents": _two_agents,
}
