"""What a worker does to its graph, for reading services that start workers of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dataloader2._core.graph import walk
from dataloader2._core.hooks import InitFn, ResetFn, WorkerInfo, apply_callback
from dataloader2._core.rng import seed_globals
from dataloader2._core.topology import Topology
from dataloader2._plan.seeding import set_datapipes_seed, set_graph_random_seed
from dataloader2._plan.sharding import shard_over_workers
from dataloader2.datapipes.iter.util.prefetcher import Prefetcher
from dataloader2.random import SeedGenerator

__all__ = ["WorkerInfo", "process_init_fn", "process_reset_fn"]


def process_init_fn(
    datapipe: Any, worker_info: WorkerInfo, custom_init_fn: InitFn | None = None, worker_prefetch_cnt: int = 0
) -> Any:
    """Topology a graph over workers, call `custom_init_fn` on it, and add a prefetch."""
    shard_over_workers(datapipe, Topology(worker=worker_info.worker_id, workers=worker_info.num_workers))
    datapipe = apply_callback(custom_init_fn, datapipe, worker_info)
    return Prefetcher(datapipe, worker_prefetch_cnt) if worker_prefetch_cnt > 0 else datapipe


def process_reset_fn(
    datapipe: Any,
    worker_info: WorkerInfo,
    seed_generator: SeedGenerator,
    distributed_shared_seed: bool = False,
    iter_reset_fn: Callable[[Any], Any] | None = None,
    custom_reset_fn: ResetFn | None = None,
) -> Any:
    """Seed the global generators and a graph for one epoch, then call the two hooks on it."""
    if distributed_shared_seed:
        seed_globals(seed_generator.generate_shared_seed())
        set_datapipes_seed(walk(datapipe), seed_generator, distributed_shared=True)
    else:
        seed_globals(seed_generator.generate_seed())
        set_graph_random_seed(datapipe, seed_generator)
    datapipe = apply_callback(iter_reset_fn, datapipe)
    return apply_callback(custom_reset_fn, datapipe, worker_info, seed_generator)
