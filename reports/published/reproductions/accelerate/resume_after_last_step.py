"""Resumed with workers from the end of an epoch, the next epoch has another order than it would have had."""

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
accelerator, loader = build(2)
for _ in loader:
    accelerator.save_state(folder)
loader.set_epoch(1)
uninterrupted = torch.cat(list(loader)).tolist()
accelerator, resumed = build(2)
accelerator.load_state(folder)
resumed.set_epoch(1)
if (order := torch.cat(list(resumed)).tolist()) != uninterrupted:
    print(f"FAULT: epoch 1 began {order[:4]} instead of {uninterrupted[:4]}")
