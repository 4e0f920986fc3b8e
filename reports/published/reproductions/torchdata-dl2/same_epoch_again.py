"""With workers, DataLoader2 repeats its shuffle and its draws unless it is seeded before every epoch."""

import random

from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
from torchdata.datapipes.iter import IterableWrapper


def with_noise(number):
    return number, random.random()


for seed in (7, None):
    pipe = IterableWrapper(range(96)).shuffle().sharding_filter().map(with_noise)
    loader = DataLoader2(pipe, reading_service=MultiProcessingReadingService(2, "fork"))
    if seed is not None:
        loader.seed(seed)
    if list(loader) == list(loader):
        print(f"FAULT: with the seed {seed}, epoch 1 had the order and the draws of epoch 0")
    loader.shutdown()
