"""What the two correct loaders share: seeds, and the global generators."""

import hashlib
import random
import secrets
from contextlib import contextmanager

import numpy as np
import torch
import torch.distributed as dist


def mix(*parts):
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def seed_of_rank_zero():
    seed = [secrets.randbits(62)]
    if dist.is_initialized():
        dist.broadcast_object_list(seed)
    return seed[0]


SEEDERS = {
    "random": random.seed,
    "numpy": lambda seed: np.random.seed(divmod(seed, 2**32)),
    "torch": torch.default_generator.manual_seed,
}


@contextmanager
def generators_restored():
    python, numpy, tensors = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(tensors)
