"""Grain's Dataset API: shuffle, slice by rank, map, batch, and prefetch.

Grain never forks. Asked for spawn, the workers are its processes; otherwise they are its threads.
Spawned workers import this module, so it leaves torch alone.
"""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import chain
from typing import Any

import grain

from loaderproof._adapters.grain_packing import packed_dataset
from loaderproof._adapters.states import RESIZING, own_state
from loaderproof._adapters.tuning import TUNING_FEATURES, StackedGroups
from loaderproof._contract import Adapter, Promises, Setup, Unsupported

DOCS = "https://google-grain.readthedocs.io/en/stable/grain.dataset.html"
_OWN_GENERATOR = f"{DOCS}#grain.MapDataset.random_map"
_ELASTIC = "https://github.com/google/grain/blob/main/grain/_src/python/dataset/elastic_iterator.py"
_BUFFER = 500  # the default of ReadOptions


def in_processes(setup: Setup) -> bool:
    return setup.processes if setup.tuned else setup.start_method == "spawn"


def one_epoch(dataset: Any, number: int) -> Any:
    """Grain has no epochs, but a repeated dataset that is shuffled anew each time round."""
    size = len(dataset)
    return dataset.repeat(number + 1)[number * size :]


class GrainReader:
    def __init__(self, setup: Setup, state: Any) -> None:
        self.setup, self.pending = setup, state
        self.iterator: Any = None
        self.dataset = grain.MapDataset.source(setup.source)
        if setup.shuffle:
            self.dataset = self.dataset.seed(setup.seed).shuffle()

    def build(self, number: int) -> Any:
        setup = self.setup
        threads, workers = (0, setup.workers) if in_processes(setup) else (setup.workers, 0)
        reading = grain.ReadOptions(threads, _BUFFER if threads else 0)
        if setup.timed:  # 16 threads by default, and none, as it advises, for data in memory
            reading = grain.ReadOptions(0, 0) if setup.in_memory else grain.ReadOptions()
        processes = grain.MultiprocessingOptions(workers)
        if setup.packing:
            return iter(packed_dataset(setup, reading).mp_prefetch(processes))
        dataset = self.dataset.repeat() if setup.endless else one_epoch(self.dataset, number)
        if setup.any_layout:
            return grain.experimental.ElasticIterator(
                dataset.map(setup.transform),
                (setup.batch_size or 1) * (setup.world_size or 1),
                grain.sharding.ShardOptions(setup.rank, setup.world_size),
                read_options=reading,
                multiprocessing_options=processes,
            )
        dataset = dataset[setup.rank :: setup.world_size]
        if setup.filter is None:
            # Batched by index, so that the batches do not depend on the workers.
            dataset = self.batched(dataset.map(setup.transform)).to_iter_dataset(reading)
        else:
            dataset = self.batched(dataset.filter(setup.filter).map(setup.transform).to_iter_dataset(reading))
        return iter(dataset.mp_prefetch(processes))

    def batched(self, dataset: Any) -> Any:
        setup = self.setup
        if setup.batch_size is None:
            return dataset
        stack = None if setup.collate else list
        return dataset.batch(setup.batch_size, drop_remainder=setup.drop_last, batch_fn=stack)

    def epoch(self, number: int) -> Iterator[Any]:
        self.close()
        self.iterator = self.build(number)
        if self.pending is not None:
            self.iterator.set_state(self.pending)
            self.pending = None
        return self.iterator  # type: ignore[no-any-return]

    def state(self) -> Any:
        if self.pending is not None:
            return self.pending
        self.iterator = self.iterator or self.build(0)
        return self.iterator.get_state()

    def close(self) -> None:
        if self.iterator is not None:
            self.iterator.close()


class TunedReader(GrainReader):
    """One task for each batch."""

    def build(self, number: int) -> Any:
        setup = self.setup
        groups = grain.MapDataset.source(StackedGroups(setup))[setup.rank :: setup.world_size]
        if setup.processes:
            processes = grain.MultiprocessingOptions(setup.workers, per_worker_buffer_size=2)
            return iter(groups.to_iter_dataset(grain.ReadOptions(0, 0)).mp_prefetch(processes))
        return iter(groups.to_iter_dataset(grain.ReadOptions(setup.workers, 2 * setup.workers)))

    def epoch(self, number: int) -> Iterator[Any]:
        groups = super().epoch(number)
        return groups if self.setup.batch_size else chain.from_iterable(groups)


class Grain(Adapter):
    name = "grain"
    version = version("grain")

    def promises(self, setup: Setup) -> Promises:
        if setup.start_method == "forkserver":
            raise Unsupported("Grain starts its processes by spawn alone")
        if setup.shuffle and setup.seed is None:
            raise Unsupported("Grain shuffles only with a seed")
        if setup.any_layout and setup.batch_size is None:
            raise Unsupported("an ElasticIterator always makes batches")
        plain_slices = f"{DOCS}#grain.MapDataset.slice"
        return Promises(
            features=TUNING_FEATURES
            | {"filter", "drop_last", "collate", "evaluation", "endless", "any_layout", "processes"}
            | {"timed", "in_memory", "packing"},
            tail="drop" if setup.any_layout else "keep",
            tail_bound=(setup.world_size or 1) * (setup.batch_size or 1) - 1,
            worker_kind="process" if in_processes(setup) else "thread",
            resume_after_end="nothing",
            guarantees=dict.fromkeys(RESIZING, _ELASTIC) if setup.any_layout else {},
            limits={
                **dict.fromkeys(("SEED-04", "SEED-10", "SEED-12", "CKPT-07"), _OWN_GENERATOR),
                **dict.fromkeys(("SHARD-03", "SHARD-04"), plain_slices),
            },
        )

    def open(self, setup: Setup, states: Sequence[Any] | None = None) -> GrainReader:
        if states is not None and len(states) != setup.world_size and setup.packing:
            raise Unsupported("Grain's ElasticIterator, which changes the world size, does not take a packer")
        if states is not None and len(states) != setup.world_size and not setup.any_layout:
            raise Unsupported("Grain changes its world size with an ElasticIterator, which any_layout checks")
        state = None if states is None else own_state(setup, states)
        return (TunedReader if setup.tuned else GrainReader)(setup, state)
