"""Each tensor from a worker holds a descriptor for as long as the consumer keeps it."""

import resource

import torch
from torch.utils.data import DataLoader, Dataset


class Tensors(Dataset):
    def __len__(self):
        return 2000

    def __getitem__(self, index):
        return torch.zeros(256)


resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
kept = []
try:
    kept.extend(DataLoader(Tensors(), batch_size=None, num_workers=2, multiprocessing_context="fork"))
except (RuntimeError, OSError) as error:
    print(f"FAULT: after {len(kept)} kept batches: {str(error)[:60]}")
