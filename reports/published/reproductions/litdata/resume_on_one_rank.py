"""The default of drop_last depends on the ranks, so a state from several ranks is refused on one."""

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


loader = build(0, 2)
next(iter(loader))
resumed = build(0, 1)
resumed.load_state_dict(loader.state_dict())
try:
    list(resumed)
except ValueError as error:
    print(f"FAULT: {error}")
