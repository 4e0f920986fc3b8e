"""Ranks that follow the notes on reproducibility with one seed make the same random draws."""

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Noise(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.rand(()).item()


def draws(rank):
    torch.manual_seed(7)
    sampler = DistributedSampler(Noise(), num_replicas=2, rank=rank, seed=7)
    options = {"num_workers": 1, "multiprocessing_context": "fork"}
    return list(
        DataLoader(Noise(), None, sampler=sampler, generator=torch.Generator().manual_seed(7), **options)
    )


if (first := draws(0)) == draws(1):
    print(f"FAULT: ranks 0 and 1 both drew {first}")
