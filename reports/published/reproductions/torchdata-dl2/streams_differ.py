"""Each worker keeps every second item of a stream that has another order in each, and nothing notices."""

import torch
from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
from torchdata.datapipes.iter import IterableWrapper

pipe = IterableWrapper(torch.utils.data.RandomSampler(range(100))).sharding_filter()
with DataLoader2(pipe, reading_service=MultiProcessingReadingService(2, "fork")) as loader:
    seen = set(loader)
if len(seen) < 100:
    print(f"FAULT: the epoch held {len(seen)} of 100 samples")
