"""Grain's Dataset API: shuffle, slice by rank, map, batch, and prefetch in processes.

Spawned workers import this module, so it leaves torch alone.
"""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import chain
from typing import Any

import grain

from loaderproof.adapter import Adapter, Promises, Setup, Unsupported
from loaderproof.adapters.tuning import TUNING_FEATURES, Groups, stack_arrays

DOCS = "https://google-grain.readthedocs.io/en/stable/grain.dataset.html"
_OWN_GENERATOR = f"{DOCS}#grain.MapDataset.random_map"
# What ReadOptions advises for data that is already in memory.
_NO_THREADS = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)


def one_epoch(dataset: Any, number: int) -> Any:
    """Grain has no epochs, but a repeated dataset that is shuffled anew each time round."""
    size = len(dataset)
    return dataset.repeat(number + 1)[number * size :]


def shuffled(dataset: Any, setup: Setup) -> Any:
    if setup.seed is None:
        raise Unsupported("Grain shuffles only with a seed")
    return dataset.seed(setup.seed).shuffle()


class GrainReader:
    def __init__(self, setup: Setup, state: Any) -> None:
        self.setup, self.pending = setup, state
        self.iterator: Any = None
        self.dataset = grain.MapDataset.source(setup.source)
        if setup.shuffle:
            self.dataset = shuffled(self.dataset, setup)

    def build(self, number: int) -> Any:
        setup = self.setup
        dataset = one_epoch(self.dataset, number)[setup.rank :: setup.world_size]
        if setup.endless:
            dataset = self.dataset[setup.rank :: setup.world_size].repeat()
        if setup.filter is None:
            # Batched by index, so that the batches do not depend on the workers.
            dataset = self.batched(dataset.map(setup.transform)).to_iter_dataset(_NO_THREADS)
        else:
            dataset = dataset.filter(setup.filter).map(setup.transform)
            dataset = self.batched(dataset.to_iter_dataset(_NO_THREADS))
        return iter(dataset.mp_prefetch(grain.MultiprocessingOptions(num_workers=setup.workers)))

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
    """Threads in place of processes, and one task for each batch."""

    def build(self, number: int) -> Any:
        setup = self.setup
        groups = grain.MapDataset.source(Groups(setup))[setup.rank :: setup.world_size]
        if setup.collate and setup.batch_size:
            groups = groups.map(stack_arrays)
        return iter(groups.to_iter_dataset(grain.ReadOptions(setup.workers, 2 * setup.workers)))

    def epoch(self, number: int) -> Iterator[Any]:
        groups = super().epoch(number)
        return groups if self.setup.batch_size else chain.from_iterable(groups)


class Grain(Adapter):
    name = "grain"
    version = version("grain")

    def promises(self, setup: Setup) -> Promises:
        if setup.workers and setup.start_method != "spawn" and not setup.tuned:
            raise Unsupported("Grain starts its workers by spawn alone")
        if setup.shuffle and setup.seed is None:
            raise Unsupported("Grain shuffles only with a seed")
        plain_slices = f"{DOCS}#grain.MapDataset.slice"
        return Promises(
            features=TUNING_FEATURES | {"filter", "drop_last", "collate", "evaluation", "endless"},
            short_batches=1 if setup.filter is None else None,
            worker_kind="thread" if setup.tuned else "process",
            resume_after_end="nothing",
            limits={
                **dict.fromkeys(("SEED-04", "SEED-10", "CKPT-07"), _OWN_GENERATOR),
                **dict.fromkeys(("SHARD-03", "SHARD-04"), plain_slices),
            },
        )

    def open(self, setup: Setup, states: Sequence[Any] | None = None) -> GrainReader:
        rank = setup.rank or 0
        state = None if states is None else states[rank if rank < len(states) else 0]
        return (TunedReader if setup.tuned else GrainReader)(setup, state)
