"""The ways in which ranks start. Each gives the bodies of the processes for the supervisor to fork."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch.multiprocessing

from loaderproof.adapter import Adapter
from loaderproof.adapters import BUILT_IN
from loaderproof.inside.order import Order
from loaderproof.inside.rank import run_rank
from loaderproof.loading import load_adapter

Bodies = list[Callable[[], None]]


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
    return [partial(torch.multiprocessing.spawn, run_fresh_rank, (order.folder,), order.scenario.ranks)]


def _torchrun(order: Order, adapter: Adapter) -> Bodies:
    ranks = str(order.scenario.ranks)
    return [partial(run_torchrun, order, "--nproc-per-node", ranks, "--rdzv-endpoint", "127.0.0.1:0")]


LAUNCHERS: dict[str, Callable[[Order, Adapter], Bodies]] = {
    "fork": _fork,
    "spawn": _spawn,
    "torchrun": _torchrun,
}
