"""A rank takes the state of another rank in silence, as torch.distributed.checkpoint would hand it over."""

import os
import tempfile
from itertools import islice

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache

folder = tempfile.mkdtemp()
cache = Cache(folder, chunk_size=2)
for number in range(48):
    cache[number] = number
cache.done()
cache.merge()


def build(rank):
    os.environ.update(WORLD_SIZE="2", GLOBAL_RANK=str(rank), NNODES="1")
    return StreamingDataLoader(StreamingDataset(folder, drop_last=False), batch_size=4)


states, seen = [], []
for rank, steps in enumerate((2, 4)):
    loader = build(rank)
    seen += [int(number) for batch in islice(loader, steps) for number in batch]
    states.append(loader.state_dict())
for rank in range(2):
    loader = build(rank)
    loader.load_state_dict(states[0])
    seen += [int(number) for batch in loader for number in batch]
if len(seen) > len(set(seen)):
    print(f"FAULT: with rank 0's state on both ranks, {len(seen) - len(set(seen))} samples came twice")
