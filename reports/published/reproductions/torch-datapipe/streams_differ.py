"""Each worker keeps every second item of a stream that has another order in each, and nothing notices."""

import torch
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

pipe = IterableWrapper(torch.utils.data.RandomSampler(range(100))).sharding_filter()
seen = set(DataLoader(pipe, None, num_workers=2, multiprocessing_context="fork"))
if len(seen) < 100:
    print(f"FAULT: the epoch held {len(seen)} of 100 samples")
