"""With the default sampler, a stateful loader resumes in another order, and loses samples."""

import tempfile

import torch
from accelerate import Accelerator
from accelerate.utils import DataLoaderConfiguration
from torch.utils.data import DataLoader


def build(process):
    torch.manual_seed(process)  # as in processes that were never seeded
    options = DataLoaderConfiguration(use_stateful_dataloader=True)
    loader = DataLoader(range(23), 4, shuffle=True, num_workers=1, multiprocessing_context="fork")
    accelerator = Accelerator(cpu=True, dataloader_config=options)
    return accelerator, accelerator.prepare(loader)


folder = tempfile.mkdtemp()
accelerator, old = build(0)
batches = iter(old)
seen = [next(batches) for _ in range(3)]
accelerator.save_state(folder)
accelerator, new = build(1)
accelerator.load_state(folder)
if lost := sorted(set(range(23)) - set(torch.cat(seen + list(new)).tolist())):
    print(f"FAULT: resumed after 3 steps, the epoch ended with no error and without {lost}")
