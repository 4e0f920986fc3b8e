"""On several ranks, what does not fill a batch on each is dropped, though it divides evenly over them."""

import os
import tempfile

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache

folder = tempfile.mkdtemp()
cache = Cache(folder, chunk_size=1)
for number in range(10):
    cache[number] = number
cache.done()
cache.merge()

seen = []
for rank in range(2):
    os.environ.update(GLOBAL_RANK=str(rank), WORLD_SIZE="2")
    seen += [
        number for batch in StreamingDataLoader(StreamingDataset(folder), batch_size=4) for number in batch
    ]
if len(seen) < 10:
    print(f"FAULT: two ranks got {len(seen)} of 10 samples")
