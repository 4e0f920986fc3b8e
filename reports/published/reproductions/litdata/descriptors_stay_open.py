"""With no workers, each loader that is dropped in mid-epoch leaves descriptors open."""

import gc
import os
import tempfile
import time
from itertools import islice

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache

folder = tempfile.mkdtemp()
cache = Cache(folder, chunk_size=5)
for number in range(120):
    cache[number] = number
cache.done()
cache.merge()

counts = []
for _ in range(4):
    list(islice(StreamingDataLoader(StreamingDataset(folder), batch_size=1), 6))
    gc.collect()
    time.sleep(2)
    counts.append(len(os.listdir("/dev/fd")))
if counts == sorted(set(counts)):
    print(f"FAULT: after each of four loaders, {counts} descriptors were open")
