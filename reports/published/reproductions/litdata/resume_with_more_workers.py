"""Resumed with more workers, a loader loses samples at some points of the epoch."""

import tempfile
from itertools import islice

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache

folder = tempfile.mkdtemp()
cache = Cache(folder, chunk_size=2)
for number in range(24):
    cache[number] = number
cache.done()
cache.merge()


def build(workers):
    dataset = StreamingDataset(folder, shuffle=True, seed=7, drop_last=True)
    return StreamingDataLoader(dataset, batch_size=4, num_workers=workers, multiprocessing_context="fork")


for steps in range(1, 6):
    old, new = build(1), build(2)
    seen = list(islice(old, steps))
    new.load_state_dict(old.state_dict())
    if lost := sorted(set(range(24)) - {number for batch in [*seen, *new] for number in batch.tolist()}):
        print(f"FAULT: resumed after {steps} steps with 2 workers instead of 1, {lost} never came")
        break
