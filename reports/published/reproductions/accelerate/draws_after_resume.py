"""After `load_state`, a dataset draws other random numbers than it would have.

A worker's generators are not saved. With no workers they are, but a batch too late.
"""

import tempfile

import torch
from accelerate import Accelerator
from accelerate.utils import DataLoaderConfiguration, set_seed
from torch.utils.data import DataLoader, Dataset


class Noise(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.rand(())


def build(workers):
    set_seed(7)
    options = DataLoaderConfiguration(use_stateful_dataloader=True)
    accelerator = Accelerator(cpu=True, dataloader_config=options)
    return accelerator, accelerator.prepare(DataLoader(Noise(), 2, num_workers=workers))


folder = tempfile.mkdtemp()
for workers in (0, 1):
    accelerator, loader = build(workers)
    batches = iter(loader)
    next(batches)
    accelerator.save_state(folder)
    due = next(batches).tolist()
    accelerator, loader = build(workers)
    accelerator.load_state(folder)
    if (drawn := next(iter(loader)).tolist()) != due:
        print(f"FAULT: with {workers} workers, the second batch drew {drawn} instead of {due}")
