"""With no workers, the seed of DataLoader2 does not reach a transform's draws."""

import random

from torchdata.dataloader2 import DataLoader2, InProcessReadingService
from torchdata.datapipes.iter import IterableWrapper


def noise(_):
    return random.random()


def draws():
    loader = DataLoader2(IterableWrapper(range(8)).map(noise), reading_service=InProcessReadingService())
    loader.seed(7)
    return list(loader)


before = random.getstate()
if draws() != draws() and random.getstate() != before:
    print("FAULT: two loaders with one seed drew different numbers, from the caller's generator")
