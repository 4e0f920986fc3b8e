"""The state is the pickled graph, so it holds any data that the source keeps in memory."""

import pickle

from torchdata.dataloader2 import DataLoader2
from torchdata.datapipes.iter import IterableWrapper

sizes = [
    len(pickle.dumps(DataLoader2(IterableWrapper(list(range(n)))).state_dict())) for n in (1000, 100_000)
]
if sizes[1] > 10 * sizes[0]:
    print(f"FAULT: the state takes {sizes[0]:,} bytes for 1,000 samples and {sizes[1]:,} for 100,000")
