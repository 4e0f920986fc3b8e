"""A loader with a common mistake, and the same loader fixed.

loaderproof audit examples/audit_factory.py:make_loader --id id
"""

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Points(Dataset):
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return {"id": index, "x": torch.tensor([index, -index], dtype=torch.float32)}


def make_loader(rank, num_workers, seed, size=1000):
    data = Points(size)
    sampler = DistributedSampler(data, seed=seed + rank)
    return DataLoader(data, batch_size=32, sampler=sampler, num_workers=num_workers)


def make_fixed_loader(num_workers, seed, size=1000):
    data = Points(size)
    sampler = DistributedSampler(data, seed=seed)
    return DataLoader(data, batch_size=32, sampler=sampler, num_workers=num_workers)
