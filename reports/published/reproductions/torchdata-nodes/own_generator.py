"""Each worker gets a copy of a generator that the transform owns, and nothing reseeds it or warns."""

import time

import numpy as np
from torchdata.nodes import IterableWrapper, Loader, ParallelMapper


class Noise:
    def __init__(self):
        self.generator = np.random.default_rng(5)

    def __call__(self, index):
        time.sleep(0.05)  # so that both workers get samples
        return self.generator.random()


source = IterableWrapper(range(16))
numbers = list(Loader(ParallelMapper(source, Noise(), 2, method="process", multiprocessing_context="fork")))
if len(set(numbers)) < len(numbers):
    print(f"FAULT: {len(numbers)} samples got {len(set(numbers))} different numbers")
