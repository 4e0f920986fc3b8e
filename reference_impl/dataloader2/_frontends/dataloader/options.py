"""A loader's arguments, as an epoch reads them when it begins."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch.utils.data import DistributedSampler, IterableDataset

from dataloader2._core import rng
from dataloader2._core.topology import Topology, group_exists
from dataloader2._frontends import samplers
from dataloader2._frontends.dataloader.cursor import is_stateful
from dataloader2._frontends.generators import States, set_state, state_of


class DefaultFactor(int):
    """A `prefetch_factor` that the user did not give, and that stays so when a framework copies it."""


@dataclass(frozen=True)
class Recipe:
    """What turns indices, or a stream's samples, into a batch."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool
    threads: int

    @property
    def iterable(self) -> bool:
        return isinstance(self.dataset, IterableDataset)


class Options:
    """It holds no reference to the loader, so that dropping the loader stops its workers at once."""

    def __init__(self, loader: Any) -> None:
        batched = loader.batch_sampler is not None
        self.recipe = Recipe(
            loader.dataset,
            loader.collate_fn,
            batched,
            loader.batch_size,
            loader.drop_last,
            loader.num_threads or 0,
        )
        self.index_sampler = loader.batch_sampler if batched else loader.sampler
        self.sampler, self.batching = samplers.unbatched(self.index_sampler, batched)
        self.generator = loader.generator
        self.workers: int = loader.num_workers
        self.persistent: bool = loader.persistent_workers and self.workers > 0
        self.prefetch_factor = loader.prefetch_factor
        self.in_order: bool = loader.in_order or not self.workers
        self.timeout: float | None = loader.timeout or None
        self.init_fn = loader.worker_init_fn
        self.context = loader.multiprocessing_context
        self.pin_memory: bool = loader.pin_memory

    @property
    def lead(self) -> int:
        return int(self.prefetch_factor * self.workers) if self.workers else 0

    @property
    def elastic(self) -> bool:
        """Whether the shards of any other world size can be worked out."""
        return samplers.is_distributed(self.sampler) and not is_stateful(self.sampler)

    @property
    def topology(self) -> Topology | None:
        """None while nothing says which rank this is."""
        for _, sampler in self._samplers:
            if isinstance(sampler, DistributedSampler):
                return Topology(sampler.rank, sampler.num_replicas)
        return Topology.of() if group_exists() else None

    @property
    def batch_size(self) -> int | None:
        return None if self.batching is None else int(self.batching.batch_size)

    @property
    def sharded_by_accelerate(self) -> bool:
        return any(type(sampler).__name__ == "BatchSamplerShard" for _, sampler in self._samplers)

    def setup(self) -> dict[str, Any]:
        """What a position inside an epoch is counted in, apart from the batch size."""
        dataset = self.recipe.dataset
        setup: dict[str, Any] = {"an iterable dataset": self.recipe.iterable}
        if self.recipe.iterable:
            return setup
        with contextlib.suppress(TypeError, NotImplementedError):  # a sampler needs no length
            setup["samples"] = len(dataset)
        setup["sampler"] = type(self.sampler).__name__
        of_torch = isinstance(self.sampler, DistributedSampler) or type(self.sampler).__module__.startswith(
            "torch."
        )
        names = ("seed", "shuffle") if self.elastic else ("seed", "shuffle", "num_samples", "replacement")
        values = {name: getattr(self.sampler, name, None) for name in names if of_torch}
        return setup | {f"sampler.{name}": int(value) for name, value in values.items() if value is not None}

    def epochs(self) -> dict[str, int]:
        return {path: getattr(sampler, name) for path, (sampler, name) in self._counters().items()}

    def states(self) -> States:
        """Of the loader's generator, and the generators and epoch numbers of its samplers."""
        return {path: state_of(each) for path, each in self._generators().items()} | self.epochs()

    def restore(self, states: States) -> None:
        for path, (sampler, name) in self._counters().items():
            if states.get(path, getattr(sampler, name)) == getattr(sampler, name):
                continue
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(states[path])
            setattr(sampler, name, states[path])
        for path, generator in self._generators().items():
            if path in states:
                set_state(generator, states[path])

    @cached_property
    def _samplers(self) -> list[tuple[str, Any]]:
        return list(samplers.nested(self.sampler))

    def _generators(self) -> dict[str, Any]:
        found = {
            f"{path}.{name}": generator
            for path, sampler in self._samplers
            for name, generator in samplers.own_generators(sampler).items()
        }
        own = self.generator is not None and not rng.is_global(self.generator)
        return found | {"generator": self.generator} if own else found

    def _counters(self) -> dict[str, tuple[Any, str]]:
        return {
            f"{path}.{name}": (sampler, name)
            for path, sampler in self._samplers
            for name in ("epoch", "_epoch")
            if type(getattr(sampler, "__dict__", {}).get(name, getattr(type(sampler), name, None))) is int
        }
