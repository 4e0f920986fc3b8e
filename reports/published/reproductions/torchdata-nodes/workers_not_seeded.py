"""ParallelMapper seeds no worker: forks repeat NumPy's and torch's draws, and `random` never repeats."""

import random
import time

import numpy as np
import torch
from torchdata.nodes import IterableWrapper, Loader, ParallelMapper


def draw(index):
    time.sleep(0.05)
    return random.random(), np.random.rand(), torch.rand(()).item()


def epoch():
    random.seed(7)
    np.random.seed(7)
    torch.manual_seed(7)
    source = IterableWrapper(range(16))
    node = ParallelMapper(source, draw, 2, method="process", multiprocessing_context="fork")
    return list(zip(*Loader(node), strict=True))


first, second = epoch(), epoch()
distinct = [len(set(draws)) for draws in first]
if distinct[1] < 16 and distinct[2] < 16 and first[0] != second[0]:
    print(f"FAULT: 16 samples got {distinct[1]} different draws from NumPy, and a seed did not fix `random`")
