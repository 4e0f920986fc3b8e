"""Until its first step, a resumed loader gives the state of the epoch's start, not the one that it loaded."""

import tempfile

import torch
from accelerate import Accelerator
from accelerate.utils import DataLoaderConfiguration
from torch.utils.data import DataLoader


def build(workers):
    torch.manual_seed(7)
    options = DataLoaderConfiguration(use_seedable_sampler=True, data_seed=7, use_stateful_dataloader=True)
    loader = DataLoader(range(23), 4, shuffle=True, num_workers=workers)
    accelerator = Accelerator(cpu=True, dataloader_config=options)
    return accelerator, accelerator.prepare(loader)


folder = tempfile.mkdtemp()
accelerator, loader = build(0)
batches = iter(loader)
seen = [next(batches) for _ in range(3)]
for _ in range(2):
    accelerator.save_state(folder)
    accelerator, loader = build(0)
    accelerator.load_state(folder)
if len(seen := torch.cat(seen + list(loader))) != 23:
    print(f"FAULT: resumed, saved at once and resumed again, the epoch held {len(seen)} samples, not 23")
