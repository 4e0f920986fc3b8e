"""With two workers, a state taken right after a resume, before any step, loses and repeats samples."""

import tempfile
from itertools import islice

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache

folder = tempfile.mkdtemp()
cache = Cache(folder, chunk_size=1)
for number in range(23):
    cache[number] = number
cache.done()
cache.merge()

state, seen = None, []
for steps in (1, 2, 0, 1, None):
    dataset = StreamingDataset(folder, shuffle=True, seed=7)
    loader = StreamingDataLoader(dataset, batch_size=4, num_workers=2, multiprocessing_context="fork")
    if state is not None:
        loader.load_state_dict(state)
    seen += [number for batch in islice(loader, steps) for number in batch.tolist()]
    state = loader.state_dict()
if sorted(seen) != list(range(23)):
    print(f"FAULT: the epoch held {sorted(seen)}")
