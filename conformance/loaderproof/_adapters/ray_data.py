"""Ray Data, divided among the ranks by `streaming_split`, as its docs recommend for training."""

import contextlib
import importlib
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import ray
import ray.data
import torch.distributed as dist

from loaderproof._adapters.ray_cluster import join_cluster
from loaderproof._adapters.tuning import TUNING_FEATURES, TransformGroup, stack_arrays
from loaderproof._contract import Adapter, Promises, Setup, Unsupported

# By default there are 200 blocks. In an epoch of a few rows or seconds, their tasks would be all of its cost.
_BLOCKS_PER_WORKER, _TIMED_BLOCKS_PER_WORKER = 2, 12
_FEW_ROWS = 5000
_TUNED_PREFETCH = 4
_TUNED_ROWS = 1024
# Ray Data loads these on first use, which each forked rank and worker would pay for again.
_WARM = (
    "ray.autoscaler.sdk.sdk",
    "ray.autoscaler.v2.utils",
    "ray.dashboard.modules.job.common",
    "ray.data._internal.experimental.logical.rules.operator_fusion",
    "ray.data._internal.issue_detection.issue_detector_configuration",
    "ray.data.extensions",
    "ray.data._internal.execution.streaming_executor",
    "ray.data._internal.logical.optimizers",
    "ray.data._internal.planner.planner",
)


def _read(source: Any, row: dict[str, Any]) -> Any:
    return source[int(row["id"])]


def _load_batch(source: Any, transform: TransformGroup, batch: dict[str, Any]) -> dict[str, Any]:
    return stack_arrays(transform([source[index] for index in batch["id"].tolist()]))


def limit_ray_data(cpus: int, *, ordered: bool) -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.execution_options.preserve_order = ordered
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(cpu=cpus)


def dataset_of(setup: Setup) -> Any:
    workers = (setup.world_size or 1) * max(setup.workers, 1)
    limit_ray_data(workers, ordered=not (setup.timed or setup.tuned))
    size, blocks = len(setup.source), None
    if setup.timed or setup.tuned:
        blocks = min(size, _TIMED_BLOCKS_PER_WORKER * workers)
    elif size < _FEW_ROWS:
        blocks = min(size, _BLOCKS_PER_WORKER * workers) or None
    dataset = ray.data.range(size, override_num_blocks=blocks)
    if setup.shuffle:
        seed = ray.data.RandomSeedConfig(seed=setup.seed, reseed_after_execution=True)
        dataset = dataset.random_shuffle(seed=seed)
    if setup.tuned:
        load = partial(_load_batch, setup.source, TransformGroup(setup))
        return dataset.map_batches(load, batch_size=setup.batch_size or _TUNED_ROWS)
    dataset = dataset.map(partial(_read, setup.source))
    if setup.filter is not None:
        dataset = dataset.filter(setup.filter)
    return dataset.map(setup.transform)


class _Handover:
    """Pickled by other means than a call in Ray, an iterator would keep its coordinating actor for ever."""

    def __init__(self, splits: dict[int, Any]) -> None:
        self.splits = splits

    def take(self, rank: int) -> Any:
        return self.splits.pop(rank)


def ray_data_split(build: Callable[[], Any], rank: int, ranks: int, *, equal: bool) -> Any:
    """Rank 0 plays the trainer's driver, which makes the iterators and hands one to each rank."""
    name = [uuid.uuid4().hex]
    if rank == 0:
        splits = build().streaming_split(ranks, equal=equal)
        if ranks == 1:
            return splits[0]
        actor = ray.remote(_Handover).options(name=name[0], namespace=name[0], num_cpus=0)
        handover: Any = actor.remote(dict(enumerate(splits)))
        split = ray.get(handover.take.remote(0))
    dist.broadcast_object_list(name)
    if rank != 0:
        split = ray.get(ray.get_actor(name[0], namespace=name[0]).take.remote(rank))
    dist.barrier()  # the actor goes with rank 0's handle
    return split


class RayDataReader:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.split: Any = ray_data_split(
            partial(dataset_of, setup), setup.rank or 0, setup.world_size or 1, equal=not setup.evaluation
        )

    def epoch(self, number: int) -> Iterator[Any]:
        setup = self.setup
        options = {"prefetch_batches": _TUNED_PREFETCH} if setup.tuned else {}
        items: Iterable[Any] = (
            self.split.iter_rows()
            if setup.batch_size is None
            else self.split.iter_batches(batch_size=setup.batch_size, drop_last=setup.drop_last, **options)
        )
        return iter(items)

    def close(self) -> None:
        self.split = None  # the coordinating actor goes with its last handle


class RayData(Adapter):
    name = "ray-data"
    version = ray.__version__

    def __init__(self) -> None:
        for name in _WARM:
            with contextlib.suppress(ImportError):
                importlib.import_module(name)

    def promises(self, setup: Setup) -> Promises:
        return Promises(
            features=TUNING_FEATURES | {"filter", "drop_last", "collate", "evaluation", "timed"},
            tail="keep" if setup.evaluation else "drop",
            short_batches=1,
            remote_workers=True,
        )

    def open(self, setup: Setup, states: Sequence[Any] | None = None) -> RayDataReader:
        if states is not None:
            raise Unsupported("an iterator of streaming_split has no state")
        join_cluster()
        return RayDataReader(setup)
