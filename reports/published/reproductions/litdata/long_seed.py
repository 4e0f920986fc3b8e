"""A StreamingDataset accepts a seed of more than 32 bits, and then raises when it is read."""

import tempfile

from litdata import StreamingDataset
from litdata.streaming import Cache

folder = tempfile.mkdtemp()
cache = Cache(folder, chunk_size=2)
for number in range(10):
    cache[number] = number
cache.done()
cache.merge()

dataset = StreamingDataset(folder, shuffle=True, seed=2**63 - 1)
try:
    list(dataset)
except ValueError as error:
    print(f"FAULT: with seed 2**63 - 1, reading raised ValueError: {error}")
