"""How the data-parallel groups of a model-parallel job come to read the same batches."""

from __future__ import annotations

import json
import os

from dataloader2._core.collectives import job_store, uses, wait_until
from dataloader2._core.topology import Topology
from dataloader2._state.position import EpochState
from dataloader2.error import RankError, StateError


def agree_with_replicas(state: EpochState, graph: str, topology: Topology, timeout: float) -> int:
    """The seed of a loader's first epoch. The groups use the job's store, since some may have no loader.

    Loaders belong together if they have the same graph and each is the nth such loader of its process.
    """
    job = Topology.of()
    name = f"replicas/{graph}/{topology.world_size} of {job.world_size}"
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # the store may outlive a restart
    store = job_store(f"{name}/{attempt}/{uses()[name]}")
    uses()[name] += 1
    seed = state.seed
    if job.rank == 0:
        store.set("seed", str(seed))
    elif state.provisional:
        fix = "If rank 0 has no such loader, give this one a seed."
        waiting = f"Rank {job.rank} is waiting for rank 0 to begin an epoch, to take its seed. {fix}"
        if not wait_until(lambda: store.check(["seed"]), timeout, lambda: waiting):
            raise RankError(f"Rank 0 gave no seed within {timeout} seconds. {fix}")
        seed = int(store.get("seed"))
    assert seed is not None
    ours = {"seed": seed, "epoch": state.epoch, "step": state.place}
    # Where the ranks of a group stand at different steps, each has a replica of its own to match.
    first = json.loads(store.compare_set(f"start {topology.rank}", "", json.dumps(ours)))
    for what, value in ours.items():
        if first[what] != value:
            raise StateError(
                f"Rank {job.rank} would start at another {what} than a rank with the same data-parallel "
                "rank, so the parts of one model would get different batches. Give all ranks the same "
                "seed, or none, and load the state on all of them."
            )
    return seed
