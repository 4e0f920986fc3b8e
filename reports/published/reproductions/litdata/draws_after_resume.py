"""The state holds no global generator, so a transform draws other numbers after a resume."""

import random
import tempfile

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache

folder = tempfile.mkdtemp()
cache = Cache(folder, chunk_size=2)
for number in range(8):
    cache[number] = number
cache.done()
cache.merge()


def build():
    random.seed(7)
    return StreamingDataLoader(StreamingDataset(folder, transform=lambda _: random.random()))


loader = build()
batches = iter(loader)
next(batches)
state = loader.state_dict()
rest = list(batches)
resumed = build()
resumed.load_state_dict(state)
if list(resumed) != rest:
    print("FAULT: the resumed loader drew other numbers than the uninterrupted one")
