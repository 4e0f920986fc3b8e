"""Loaders as users write them, right and wrong. Only the ranks of an audit import this file."""

import itertools
import os
import random
import signal
import time
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
from sibling import SIZE
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, Subset, get_worker_info


@dataclass
class Batch:
    names: list
    x: torch.Tensor


def as_dataclass(samples):
    return Batch([f"n{i}" for i in samples], torch.tensor(samples).float())


def as_tokens(samples):
    rows = [torch.arange(1 + i % 7) + 10 * i + 1 for i in samples]
    tokens = pad_sequence(rows, batch_first=True)
    return {"input_ids": tokens, "attention_mask": (tokens > 0).long()}


def dataset(kind, size):
    """The samples, and their collate function."""
    return {
        "tuples": ([(torch.full((3,), float(i)), i % 3) for i in range(size)], None),
        "dicts": ([{"id": i, "meta": {"name": f"n{i}"}} for i in range(size)], None),
        "strings": ([f"line {i}" for i in range(size)], None),
        "duplicates": ([f"line {i % (size - 20)}" for i in range(size)], None),
        "dataclasses": (list(range(size)), as_dataclass),
        "tokens": (list(range(size)), as_tokens),
    }[kind]


def sampled(rank, num_workers, seed, kind="dicts", size=SIZE, drop=False, shuffle=True, by_rank=False):
    print("building the loader")
    torch.manual_seed(seed)
    data, collate = dataset(kind, size)
    sampler = DistributedSampler(data, shuffle=shuffle, seed=seed + rank * by_rank, drop_last=drop)
    return DataLoader(data, 8, sampler=sampler, drop_last=drop, num_workers=num_workers, collate_fn=collate)


def plain(num_workers, seed, kind="dicts"):
    data, collate = dataset(kind, SIZE)
    generator = torch.Generator().manual_seed(seed)
    return DataLoader(data, 8, shuffle=True, generator=generator, num_workers=num_workers, collate_fn=collate)


def split_by_hand(rank, world_size, num_workers):
    data = Subset(dataset("dicts", SIZE - 1)[0], range(rank, SIZE - 1, world_size))
    return DataLoader(data, 8, num_workers=num_workers)


def data_module(num_workers):
    import lightning

    class Data(lightning.LightningDataModule):
        def setup(self, stage):
            self.data = dataset("dicts", SIZE)[0]

        def train_dataloader(self):
            return DataLoader(self.data, 8, shuffle=True, num_workers=num_workers)

    return Data()


def own_group():
    dist.init_process_group("nccl")
    data = dataset("dicts", SIZE)[0]
    return DataLoader(data, None, sampler=DistributedSampler(data, int(os.environ["WORLD_SIZE"])))


def replicated(rank, world_size, seed):
    data = dataset("dicts", SIZE)[0]
    return DataLoader(data, 8, sampler=DistributedSampler(data, world_size // 2, rank // 2, seed=seed))


def weighted(rank, seed):
    generator = torch.Generator().manual_seed(seed + rank)
    sampler = torch.utils.data.WeightedRandomSampler([1.0] * SIZE, 48, generator=generator)
    return DataLoader(dataset("strings", SIZE)[0], 8, sampler=sampler)


def from_a_set(rank, world_size, seed):
    names = list({f"file {i}" for i in range(96)})[rank::world_size]
    return DataLoader(names, 8)


def generator(rank, world_size):
    return ([start + rank + world_size * i for i in range(4)] for start in range(0, 96, 4 * world_size))


class Stream(IterableDataset):
    def __init__(self, rank, world_size, seed, fault):
        self.rank, self.world_size, self.seed, self.fault = rank, world_size, seed, fault
        self.epoch, self.rng = 0, np.random.default_rng([seed, rank])

    def set_epoch(self, epoch):
        self.epoch = epoch * (self.fault != "frozen")

    def __iter__(self):
        ids, worker = list(range(96)), get_worker_info()
        random.Random(f"{self.seed} {self.epoch}").shuffle(ids)
        ids = ids[self.rank :: self.world_size]
        if self.fault == "uneven" and self.world_size > 1:
            ids = list(range(32, 96) if self.rank else range(32))
        if worker and self.fault != "workers":
            ids = ids[worker.id :: worker.num_workers]
        laps = (random.Random(lap).sample(ids, len(ids)) for lap in itertools.count())
        for i in itertools.chain.from_iterable(laps) if self.fault == "endless" else ids:
            yield {"id": i, "x": i + self.rng.random() * (self.fault == "copied")}


def stream(rank, world_size, num_workers, seed, fault=""):
    return DataLoader(Stream(rank, world_size, seed, fault), 8, num_workers=num_workers)


def ours(rank, world_size, seed, divided=False):
    from dataloader2 import from_dataset

    data = Stream(rank, world_size, seed, "") if divided else dataset("tuples", SIZE)[0]
    return from_dataset(data, 32, shuffle=True, num_workers=2 * divided, seed=seed)


class Augmented:
    def __init__(self, rng):
        self.rng = rng

    def __len__(self):
        return SIZE

    def __getitem__(self, i):
        return {"id": i, "x": i + (self.rng or np.random).random()}


def augmented(rank, num_workers, seed, fault=""):
    torch.manual_seed(seed + rank * (fault != "ranks"))
    data = Augmented(np.random.default_rng([seed, rank]) if fault == "copied" else None)
    return DataLoader(data, 8, sampler=DistributedSampler(data, seed=seed), num_workers=num_workers)


def ours_augmented(seed):
    from dataloader2 import from_dataset

    return from_dataset(Augmented(np.random.default_rng(seed)), 8, num_workers=2, seed=seed)


def drop_in(rank, num_workers, seed):
    import dataloader2

    torch.manual_seed(seed + rank)
    data = Augmented(None)
    return dataloader2.DataLoader(
        data, 8, sampler=DistributedSampler(data, seed=seed), num_workers=num_workers
    )


def by_variable(name):
    data = dataset("dicts", SIZE)[0]
    return DataLoader(
        data, 8, sampler=DistributedSampler(data, int(os.environ["WORLD_SIZE"]), int(os.environ[name]))
    )


class ByLength:
    """Each rank cuts its own shard. The steps are equal in the first two epochs of the first seed."""

    def __init__(self, rank, world_size, seed):
        self.rank, self.world_size, self.seed, self.epoch = rank, world_size, seed, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        ids = random.Random(f"{self.seed} {self.epoch}").sample(range(96), 96)[self.rank :: self.world_size]
        batch, tokens = [], 0
        for id in ids:
            if tokens + (length := 1 + id % 23) > LIMIT:
                yield batch
                batch, tokens = [], 0
            batch, tokens = [*batch, id], tokens + length
        yield batch


LIMIT = 104


def by_length(rank, world_size, seed):
    return DataLoader(dataset("dicts", 96)[0], batch_sampler=ByLength(rank, world_size, seed))


def split(bound=80):
    return DataLoader(dataset("dicts", SIZE)[0][:80], 8)


def other_part(bound=80):
    return DataLoader(dataset("dicts", SIZE)[0][bound:], 8)


class Resumable:
    """Its position counts the samples of all ranks."""

    def __init__(self, rank, world_size, seed, fault):
        self.rank, self.world_size, self.seed, self.fault = rank, world_size, seed, fault
        self.epoch = self.done = self.skipped = 0

    def set_epoch(self, epoch):
        self.epoch, self.done = epoch, self.done * (self.fault != "reset")

    def __iter__(self):
        order, self.skipped = random.Random(f"{self.seed} {self.epoch}").sample(range(96), 96), self.done
        while self.done < 96:
            self.done += 4 * self.world_size
            yield {"id": order[self.done - 4 * self.world_size : self.done][self.rank :: self.world_size]}
        self.done = 0

    def state_dict(self):
        wrong = {
            "rank": self.done // self.world_size,
            "ahead": self.done and self.done + 4,
            "spent": self.done or 96,
            "twice": self.done - self.skipped,
        }
        return {"done": wrong.get(self.fault, self.done)}

    def load_state_dict(self, state):
        self.done = state["done"] * (self.world_size if self.fault == "rank" else 1)


def resumable(rank, world_size, seed, fault=""):
    return Resumable(rank, world_size, seed, fault)


class Breaking:
    def __init__(self, rank, how):
        self.rank, self.how = rank, how

    def __iter__(self):
        yield [self.rank]
        if self.rank == 1:
            {
                "raise": lambda: 1 / 0,
                "die": lambda: os.kill(os.getpid(), signal.SIGKILL),
                "hang": lambda: time.sleep(3600),
            }[self.how]()


def breaking(rank, how):
    return Breaking(rank, how)


def raises():
    raise FileNotFoundError("no data in /nowhere")


def yields_nothing():
    yield raises()


def with_its_sampler():
    loader = DataLoader(range(8))
    return loader, loader.sampler


def only_the_dataset():
    return Augmented(None)


def forgets_to_return():
    pass


def first_tokens(batch):
    return batch["input_ids"][:, 0]
