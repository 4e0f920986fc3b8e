"""The ways in which ranks start. Each gives the bodies of the processes for the supervisor to fork."""

import contextlib
import math
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from torch.multiprocessing.spawn import spawn

from loaderproof.adapter import Adapter
from loaderproof.adapters import BUILT_IN
from loaderproof.inside.order import Order
from loaderproof.inside.rank import run_rank
from loaderproof.loading import load_adapter
from loaderproof.probes.touches import wait_until
from loaderproof.scenarios.restart import INVITATION, VISITOR_PID, VISITOR_VARIABLE, NodeChange

Bodies = list[Callable[[], None]]

# The two restarts that a scenario plans, and one for a start that torchrun itself spoils.
_RESTARTS = "3"


def load_implementation(spec: str) -> Adapter:
    if spec not in BUILT_IN:
        # Only now, so that a file in the user's folder shadows nothing that torch imports.
        sys.path.insert(0, os.getcwd())
    return load_adapter(spec)


def run_fresh_rank(index: int, folder: Path) -> None:
    """The body of a rank that is a new interpreter."""
    order = Order.load(folder)
    run_rank(order, load_implementation(order.spec), index)


def run_torchrun(order: Order, *options: str) -> None:
    """The real torchrun, whose agent is spared only the import of torch."""
    from torch.distributed.run import main

    # With the shared store, gloo may dial a dead rank's port after a restart: the launcher's fault.
    os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    loopback = ["--rdzv-backend", "c10d", "--local-addr", "127.0.0.1"]
    main([*loopback, *options, "-m", "loaderproof.inside.entry", "rank", str(order.folder)])


def _fork(order: Order, adapter: Adapter) -> Bodies:
    return [partial(run_rank, order, adapter, index) for index in range(order.scenario.ranks)]


def _spawn(order: Order, adapter: Adapter) -> Bodies:
    return [partial(spawn, run_fresh_rank, (order.folder,), order.scenario.ranks)]


def _torchrun(order: Order, adapter: Adapter, *options: str) -> Bodies:
    one_node = ["--nproc-per-node", str(order.scenario.ranks), "--rdzv-endpoint", "127.0.0.1:0"]
    return [partial(run_torchrun, order, *one_node, *options)]


def _restarting(order: Order, adapter: Adapter) -> Bodies:
    return _torchrun(order, adapter, "--max-restarts", _RESTARTS)


def _two_agents(order: Order, adapter: Adapter) -> Bodies:
    """A host, and a visitor that either comes when it is invited or is there until it is preempted."""
    assert isinstance(order.scenario, NodeChange)
    joins = order.scenario.joins

    def agent(settings: str) -> None:
        # A node that left holds up the next round until its heartbeats have been missed.
        heartbeats = "" if joins else ",keep_alive_interval=1,keep_alive_max_attempt=4"
        rendezvous = ["--rdzv-endpoint", f"127.0.0.1:{order.port}", "--rdzv-conf", settings + heartbeats]
        run_torchrun(order, "--nnodes", "1:2", "--max-restarts", _RESTARTS, *rendezvous)

    def visitor() -> None:
        from torch.distributed.elastic.multiprocessing import SignalException

        os.environ[VISITOR_VARIABLE] = "1"
        (order.folder / VISITOR_PID).write_text(str(os.getpid()))
        wait_until(lambda: not joins or (order.folder / INVITATION).exists(), math.inf)
        with contextlib.suppress(SignalException):
            agent("is_host=0,last_call_timeout=600")  # so it never starts a round without the host

    return [partial(agent, "is_host=1,last_call_timeout=1"), visitor]


LAUNCHERS: dict[str, Callable[[Order, Adapter], Bodies]] = {
    "fork": _fork,
    "spawn": _spawn,
    "torchrun": _torchrun,
    "restarting": _restarting,
    "two-agents": _two_agents,
}
