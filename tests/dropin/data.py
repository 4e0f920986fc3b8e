"""Datasets and samplers whose output shows every way in which two loaders could differ."""

import random
from collections import namedtuple

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, Sampler, get_worker_info

Pair = namedtuple("Pair", "left right")
PAYLOADS = {
    "int": lambda i: i,
    "text": lambda i: f"sample {i}",
    "tensor": lambda i: torch.arange(3.0) + i,
    "array": lambda i: np.arange(4, dtype=np.int32).reshape(2, 2) + i,
    "large tensor": lambda i: torch.full((2100,), i),
    "large array": lambda i: np.full((3, 900), i, np.float32),
    "channels last": lambda i: (torch.arange(24.0).reshape(2, 4, 3) + i).permute(2, 0, 1),
    "mixed types": lambda i: torch.tensor([i / 3], dtype=torch.float64 if i % 2 else torch.float32),
    "tuple": lambda i: (torch.full((600,), i / 2), np.arange(3) + i, i, "label", torch.tensor(i)),
    "nested": lambda i: {"a": Pair(np.float32(i), [i, 0.5]), "b": (torch.tensor(i).bfloat16(), b"x", True)},
}
DRAWS = {
    "random": random.random,
    "gauss": lambda: random.gauss(0, 1),
    "numpy": np.random.rand,
    "normal": np.random.randn,
    "torch": lambda: torch.rand(()).item(),
}


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def generators():
    _, words, *rest = np.random.get_state()
    return random.getstate(), words.tobytes(), *rest, torch.get_rng_state().numpy().tobytes()


def bits(value):
    """Equal only for equal types, layouts and bytes."""
    if isinstance(value, torch.Tensor):
        strides = [stride for stride, size in zip(value.stride(), value.shape, strict=True) if size > 1]
        flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.reshape(-1))
        return (
            "tensor",
            str(value.dtype),
            tuple(value.shape),
            strides,
            flat.view(torch.uint8).numpy().tobytes(),
        )
    if isinstance(value, np.ndarray | np.generic):
        return type(value).__name__, str(value.dtype), value.shape, value.tobytes()
    if isinstance(value, dict):
        return "dict", [(key, bits(member)) for key, member in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, [bits(member) for member in value]
    return type(value).__name__, value


class Samples:
    def __init__(self, size, payload="int", draws=(), every=1, fails_at=None, counts=False):
        self.size, self.payload, self.draws, self.every = size, payload, draws, every
        self.fails_at, self.counts = fails_at, counts
        self.calls = self.version = self.tag = 0

    def sample(self, index):
        self.calls += self.counts
        numbers = [DRAWS[name]() if index % self.every == 0 else 0.0 for name in self.draws]
        if index == self.fails_at:
            raise ValueError(f"bad sample {index}")
        info = get_worker_info()
        worker = [-1] * 3 if info is None else [info.id, info.num_workers, info.seed]
        assert info is None or info.dataset is self
        # As text, since each tensor from one of torch's workers costs a connection.
        seen = f"calls {self.calls}, version {int(self.version)}, tag {self.tag}, worker {worker}"
        return {"id": index, "payload": PAYLOADS[self.payload](index), "numbers": numbers, "seen": seen}


class Indexed(Samples, Dataset):
    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.sample(int(index))


class AtOnce(Indexed):
    def __getitems__(self, indices):
        return [self.sample(int(index)) for index in reversed(indices)]


class Streamed(Samples, IterableDataset):
    """`split` is how it divides itself: "even", "uneven", or None for not at all."""

    split, shuffles = "even", False

    def ids(self):
        info, ids = get_worker_info(), list(range(self.size))
        if info is not None and self.split == "even":
            ids = ids[info.id :: info.num_workers]
        elif info is not None and self.split == "uneven":
            ids = [i for i in ids if (i * i + i // 5) % 7 % info.num_workers == info.id]
        if self.shuffles:
            random.shuffle(ids)
        return ids

    def __iter__(self):
        for index in self.ids():
            yield self.sample(index)


class EagerlyStreamed(Streamed):
    """Shuffles in `iter` itself, and goes on after a sample that raised."""

    def __iter__(self):
        return map(self.sample, self.ids())


class Rewinding(Streamed):
    """Is its own iterator, and starts over at each `iter`."""

    def __iter__(self):
        self.rest = iter(self.ids())
        return self

    def __next__(self):
        return self.sample(next(self.rest))


class Drawing(Sampler):
    """Draws each index from a global generator when it is asked for."""

    def __init__(self, size, draw="torch"):
        self.size, self.draw = size, draw

    def __len__(self):
        return self.size

    def __iter__(self):
        for _ in range(self.size):
            yield int(abs(DRAWS[self.draw]()) * 1000) % self.size


class Eager(Drawing):
    def __iter__(self):
        return iter(np.random.permutation(self.size).tolist())


class Reacting(Drawing):
    """Follows what the training loop last wrote to it."""

    loss = 0

    def __iter__(self):
        for number in range(self.size):
            yield (number + self.loss) % self.size


class Ragged(Sampler):
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        batch = []
        for index in self.sampler:
            batch.append(index)
            if index % 3 == 0:
                yield batch
                batch = []
        yield from [batch] if batch else []


def tag_worker(number):
    get_worker_info().dataset.tag = number + 10


def seed_worker(number):
    np.random.seed(torch.initial_seed() % 2**32)
    random.seed(number)


def as_it_is(batch):
    return batch


def with_noise(batch):
    return batch, torch.rand(2, 3).T


def ids_of(batch):
    ids = batch["id"]
    return ids.tolist() if isinstance(ids, torch.Tensor) else [ids]


def piped(index):
    return {"id": index, "number": torch.rand(())}


class Position:
    """The two methods that StatefulDataLoader asks of a source."""

    position = 0

    def counted(self, items):
        for item in items[self.position :]:
            self.position += 1
            yield item
        self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class Counting(Position, Streamed):
    def __iter__(self):
        yield from map(self.sample, self.counted(self.ids()))


class CountingSampler(Position, Drawing):
    def __iter__(self):
        yield from self.counted(torch.randperm(self.size).tolist())
