"""The loader's generator accepts a seed of 64 bits, but only the low 32 decide a DataPipe's order."""

import torch
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper


def order(seed):
    generator = torch.Generator().manual_seed(seed)
    return list(DataLoader(IterableWrapper(range(96)).shuffle(), None, generator=generator))


if order(7) == order(2**32 + 7) != order(8):
    print(f"FAULT: seed {2**32 + 7} has the order of seed 7")
