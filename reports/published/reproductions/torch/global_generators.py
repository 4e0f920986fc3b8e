"""A DataLoader's own generator does not reach a transform that runs in the main process.

So a run repeats only if the caller's global generators are seeded, and loading then advances them.
"""

import torch
from torch.utils.data import DataLoader, Dataset


class Noise(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.rand(()).item()


def draws():
    return list(DataLoader(Noise(), None, generator=torch.Generator().manual_seed(7)))


before = torch.get_rng_state()
if draws() != draws() and not torch.equal(before, torch.get_rng_state()):
    print("FAULT: two loaders with one seed drew different numbers, from the caller's generator")
