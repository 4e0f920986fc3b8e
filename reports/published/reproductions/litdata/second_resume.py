"""A state taken right after a resume, before any step, loses and repeats samples.

With two workers it does so in the first epoch, and with none in the second.
"""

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


def read(workers, jobs):
    """Each job takes these many steps, or else the rest of an epoch, and saves for the next."""
    state, seen = None, []
    for steps in jobs:
        dataset = StreamingDataset(folder, shuffle=True, seed=7)
        loader = StreamingDataLoader(dataset, batch_size=4, num_workers=workers)
        if state is not None:
            loader.load_state_dict(state)
        seen += [number for batch in islice(loader, steps) for number in batch.tolist()]
        state = loader.state_dict()
    return seen


first, second = read(2, (1, 2, 0, 1, None)), read(0, (None, 1, 0, None))[23:]
if sorted(first) != list(range(23)) != sorted(second):
    print(f"FAULT: the epoch held {sorted(first)} with two workers, and {sorted(second)} with none")
