"""A loader's dataset and arguments, drawn from a seed."""

import io
import random
from dataclasses import dataclass

import torch
from torch.utils import data as td
from torch.utils.data.datapipes.iter import IterableWrapper

from tests.dropin import data

OF_TORCH = ["default", "shuffle", "replacement", "more samples", "weighted", "subset", "distributed"]
OTHERS = ["list", "tuple", "drawing", "eager"]


@dataclass(frozen=True)
class Case:
    size: int = 20
    kind: str = "indexed"
    payload: str = "int"
    draws: tuple = ()
    every: int = 1
    fails_at: int | None = None
    counts: bool = False
    split: str | None = "even"
    sampler: str = "shuffle"
    batching: str = "size"
    batch_size: int = 3
    drop_last: bool = False
    generator: bool = False
    collate: str | None = None
    workers: int = 2
    init: str | None = None
    persistent: bool = False
    prefetch_factor: int | None = None
    in_order: bool = True
    timeout: float = 0
    pin_memory: bool = False
    start_method: str = "fork"
    in_place: bool = False  # whether the loop changes a tensor of the dataset, or sets an attribute

    @classmethod
    def draw(cls, rng: random.Random, samplers, **fixed):
        def rarely(value, otherwise=None, odds=4):
            return value if rng.randrange(odds) == 0 else otherwise

        size, workers = rng.choice([1, 2, 5, 8, 13, 24, 40, 90]), rng.choice([0, 1, 2, 2, 2, 3])
        drawn = {
            "size": size,
            "kind": rng.choice(
                ["indexed"] * 6 + ["at once"] * 2 + ["stream", "own iterator", "eager stream", "pipe"]
            ),
            "payload": rng.choice(list(data.PAYLOADS)),
            "draws": tuple(rng.sample(list(data.DRAWS), rng.randrange(4))),
            "every": rarely(7, 1),
            "fails_at": rarely(rng.randrange(size), odds=8),
            "counts": rarely(True, False),
            "split": rng.choice(["even", "uneven", "uneven", None]),
            "sampler": rng.choice(samplers),
            "batching": rng.choice(["size"] * 4 + ["none", "batch sampler", "ragged", "tensors"]),
            "batch_size": rng.choice([1, 2, 3, 4, 7]),
            "drop_last": rarely(True, False),
            "generator": rarely(True, False, 2),
            "collate": rarely(rng.choice(["as_it_is", "with_noise"])),
            "workers": workers,
            "init": rarely(rng.choice(["tag_worker", "seed_worker"])),
            "persistent": workers > 0 and rarely(True, False, 3),
            "prefetch_factor": rarely(rng.choice([1, 2, 3, 9])) if workers else None,
            "in_order": rarely(workers > 1, True),  # with more workers, torch has no order to compare with
            "timeout": rarely(120, 0) if workers else 0,
            "pin_memory": rarely(True, False, 8),
            "in_place": rarely(True, False, 3),
        }
        return cls(**drawn | fixed)

    @property
    def iterable(self):
        return self.kind not in ("indexed", "at once")

    def dataset(self):
        if self.kind == "pipe":
            pipe = IterableWrapper(range(self.size)).shuffle(buffer_size=6)
            return (pipe.sharding_filter() if self.split else pipe).map(data.piped)
        kinds = {
            "indexed": data.Indexed,
            "at once": data.AtOnce,
            "stream": data.Streamed,
            "own iterator": data.Rewinding,
        }
        kind = kinds.get(self.kind, data.EagerlyStreamed)
        dataset = kind(self.size, self.payload, self.draws, self.every, self.fails_at, self.counts)
        dataset.split, dataset.shuffles = self.split, self.sampler != "default"
        dataset.version = torch.tensor(0) if self.in_place else 0
        return dataset

    def build(self, loader_class, generator_seed=5):
        dataset = self.dataset()
        generator = torch.Generator().manual_seed(generator_seed) if self.generator else None
        options = {
            "generator": generator,
            "collate_fn": self.collate and getattr(data, self.collate),
            "num_workers": self.workers,
            "worker_init_fn": getattr(data, self.init) if self.init and self.kind != "pipe" else None,
            "persistent_workers": self.persistent,
            "prefetch_factor": self.prefetch_factor,
            "in_order": self.in_order,
            "timeout": self.timeout,
            "pin_memory": self.pin_memory,
            "multiprocessing_context": self.start_method if self.workers else None,
        }
        batched = {"batch_size": self.batch_size, "drop_last": self.drop_last}
        batching = {"batch_size": None} if self.batching == "none" else batched
        if self.iterable:
            shuffle = self.sampler != "default" if self.kind == "pipe" else None
            return loader_class(dataset, shuffle=shuffle, **batching, **options)
        sampler = self._sampler(dataset, generator)
        if self.batching == "batch sampler":
            return loader_class(dataset, batch_sampler=td.BatchSampler(sampler, **batched), **options)
        if self.batching == "ragged":
            return loader_class(dataset, batch_sampler=data.Ragged(sampler), **options)
        if self.batching == "tensors":
            batches = torch.arange(self.size).flip(0).split(self.batch_size)
            return (
                loader_class(dataset, batch_sampler=batches, **options)
                if self.kind == "indexed"
                else (loader_class(dataset, batch_sampler=[each.tolist() for each in batches], **options))
            )
        if self.sampler in ("default", "shuffle"):
            return loader_class(dataset, shuffle=self.sampler == "shuffle", **batching, **options)
        return loader_class(dataset, sampler=sampler, **batching, **options)

    def _sampler(self, dataset, generator):
        size = self.size
        return {
            "default": lambda: td.SequentialSampler(dataset),
            "shuffle": lambda: td.RandomSampler(dataset, generator=generator),
            "replacement": lambda: td.RandomSampler(dataset, True, size + 30, generator),
            "more samples": lambda: td.RandomSampler(dataset, False, 2 * size + 1, generator),
            "weighted": lambda: td.WeightedRandomSampler(range(1, size + 1), size, generator=generator),
            "subset": lambda: td.SubsetRandomSampler(list(range(0, size, 2)), generator),
            "distributed": lambda: td.DistributedSampler(dataset, 2, 1, seed=3, drop_last=self.drop_last),
            "list": lambda: list(range(size))[::-1],
            "tuple": lambda: tuple(range(size))[::-2],
            "drawing": lambda: data.Drawing(size, (*self.draws, "torch")[0]),
            "eager": lambda: data.Eager(size),
            "reacting": lambda: data.Reacting(size),
        }[self.sampler]()


def sampler_of(loader):
    """The innermost one."""
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    return getattr(sampler, "sampler", sampler)


def announce(loader, epoch):
    if isinstance(sampler := sampler_of(loader), td.DistributedSampler):
        sampler.set_epoch(epoch)


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=True)


def step(batches):
    """The next batch as bits, what it raised, or None at the end."""
    try:
        return data.bits(next(batches))
    except StopIteration:
        return None
    except ValueError as error:
        return "raised", str(error).strip().splitlines()[-1]
