"""Each worker gets a copy of a generator that the transform owns, and nothing reseeds it or warns."""

import numpy as np
from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
from torchdata.datapipes.iter import IterableWrapper


class Noise:
    def __init__(self):
        self.generator = np.random.default_rng(5)

    def __call__(self, index):
        return self.generator.random()


pipe = IterableWrapper(range(16)).sharding_filter().map(Noise())
with DataLoader2(pipe, reading_service=MultiProcessingReadingService(2, "fork")) as loader:
    numbers = list(loader)
if len(set(numbers)) < len(numbers):
    print(f"FAULT: {len(numbers)} samples got {len(set(numbers))} different numbers")
