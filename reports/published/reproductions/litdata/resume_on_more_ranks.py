"""Resumed on other ranks, the position is rounded down to the new global batch, and samples come twice."""

import copy
import os
import tempfile

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache

folder = tempfile.mkdtemp()
cache = Cache(folder, chunk_size=2)
for number in range(48):
    cache[number] = number
cache.done()
cache.merge()


def build(rank, ranks):
    os.environ.update(GLOBAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    return StreamingDataLoader(StreamingDataset(folder, shuffle=True), batch_size=2)


seen, rest = [], []
for rank in range(2):
    loader = build(rank, 2)
    seen += next(iter(loader)).tolist()
    state = loader.state_dict()
for rank in range(3):
    loader = build(rank, 3)
    loader.load_state_dict(copy.deepcopy(state))
    rest += [number for batch in loader for number in batch.tolist()]
if repeated := sorted(set(seen) & set(rest)):
    print(f"FAULT: resumed on 3 ranks instead of 2, {repeated} came again")
