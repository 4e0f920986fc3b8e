"""With the default sampler, a stateful loader resumes in another order, and loses samples."""

import torch
from accelerate import Accelerator
from accelerate.utils import DataLoaderConfiguration
from torch.utils.data import DataLoader


def build(process):
    torch.manual_seed(process)  # as in processes that were never seeded
    options = DataLoaderConfiguration(use_stateful_dataloader=True)
    loader = DataLoader(range(23), 4, shuffle=True, num_workers=1, multiprocessing_context="fork")
    return Accelerator(cpu=True, dataloader_config=options).prepare(loader)


old = build(0)
batches = iter(old)
seen = [next(batches) for _ in range(3)]
new = build(1)
new.load_state_dict(old.state_dict())
if lost := sorted(set(range(23)) - set(torch.cat(seen + list(new)).tolist())):
    print(f"FAULT: resumed after 3 steps, the epoch ended with no error and without {lost}")
