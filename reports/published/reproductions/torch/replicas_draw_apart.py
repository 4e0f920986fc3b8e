"""Two ranks with one data-parallel rank get the same samples, but not the same random numbers."""

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Masked(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index, torch.rand(()).item()


def first_sample(global_rank):
    torch.manual_seed(global_rank)  # as dropout under tensor parallelism needs
    sampler = DistributedSampler(Masked(), num_replicas=2, rank=global_rank // 2)
    return next(iter(DataLoader(Masked(), None, sampler=sampler)))


(index, one), (same_index, other) = first_sample(0), first_sample(1)
if index == same_index and one != other:
    print(f"FAULT: for sample {index}, rank 0 drew {one} and rank 1 drew {other}")
