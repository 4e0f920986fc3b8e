"""Resumed with workers from the end of an epoch, the next epoch has another order than it would have had."""

import torch
from accelerate import Accelerator
from accelerate.utils import DataLoaderConfiguration
from torch.utils.data import DataLoader


def build(workers):
    torch.manual_seed(7)
    options = DataLoaderConfiguration(use_seedable_sampler=True, data_seed=7, use_stateful_dataloader=True)
    loader = DataLoader(range(23), 4, shuffle=True, num_workers=workers)
    return Accelerator(cpu=True, dataloader_config=options).prepare(loader)


loader = build(2)
for _ in loader:
    state = loader.state_dict()
loader.set_epoch(1)
uninterrupted = torch.cat(list(loader)).tolist()
resumed = build(2)
resumed.load_state_dict(state)
resumed.set_epoch(1)
if (order := torch.cat(list(resumed)).tolist()) != uninterrupted:
    print(f"FAULT: epoch 1 began {order[:4]} instead of {uninterrupted[:4]}")
