"""A prepared loader fetches one batch ahead before it yields, so a ready batch waits for a slow one."""

from accelerate import Accelerator
from torch.utils.data import DataLoader

loaded = []
loader = Accelerator(cpu=True).prepare(DataLoader(range(8), collate_fn=lambda batch: loaded.append(batch)))
next(iter(loader))
if len(loaded) > 1:
    print(f"FAULT: batch 0 was handed over only after {loaded} had been loaded")
