"""What the two correct loaders share: seeds, and the global generators."""

import hashlib
import random
import secrets
import threading
import time
from contextlib import contextmanager

import numpy as np
import torch
import torch.distributed as dist


def mix(*parts):
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def seed_of_rank_zero():
    seed = torch.tensor(secrets.randbits(62))
    if dist.is_initialized():
        work = dist.broadcast(seed, 0, async_op=True)
        while not work.is_completed():  # Ctrl-C does not reach a wait inside gloo
            time.sleep(0.005)
        work.wait()
    return int(seed)


SEEDERS = {
    "random": random.seed,
    "numpy": lambda seed: np.random.seed(divmod(seed, 2**32)),
    "torch": torch.default_generator.manual_seed,
}


# The global generators belong to the process, so its threads take turns at them.
GENERATORS = threading.Lock()


def reseed(value, seed):
    """Seed `value` if it is a generator."""
    if isinstance(value, random.Random | np.random.RandomState):
        value.seed(seed % 2**32)
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = type(value.bit_generator)(seed).state
    elif isinstance(value, torch.Generator):
        value.manual_seed(seed)


def need_each_ranks_state(setup, states):
    """In evaluation the ranks do not keep step, so one cannot speak for another."""
    if setup.evaluation and len({state["rank"] for state in states}) < len(states):
        raise ValueError("the state of some rank is missing")


@contextmanager
def generators_restored():
    python, numpy, tensors = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(tensors)
