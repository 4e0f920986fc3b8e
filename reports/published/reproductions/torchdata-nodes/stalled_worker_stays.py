"""A worker whose function is stalled outlives its loader, which asks it to stop but never ends it."""

import gc
import multiprocessing
import time

from torchdata.nodes import IterableWrapper, Loader, ParallelMapper


def load(index):
    time.sleep(3600 if index else 0)
    return index


source = IterableWrapper(range(8))
node = ParallelMapper(source, load, 2, method="process", multiprocessing_context="fork")
next(iter(Loader(node)))
time.sleep(1)
del node, source
gc.collect()
time.sleep(15)
if alive := multiprocessing.active_children():
    print(f"FAULT: {len(alive)} workers were alive 15 s after their loader was dropped")
