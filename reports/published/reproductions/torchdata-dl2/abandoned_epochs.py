"""Samples that were prefetched in an abandoned epoch stay in memory, epoch after epoch."""

import gc
import multiprocessing
import os
from itertools import islice
from pathlib import Path

from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
from torchdata.datapipes.iter import IterableWrapper


def megabytes():
    gc.collect()
    pids = [os.getpid(), *(each.pid for each in multiprocessing.active_children())]
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return pages * os.sysconf("SC_PAGESIZE") // 2**20


pipe = IterableWrapper([2**20] * 24).sharding_filter().map(os.urandom)
loader = DataLoader2(pipe, reading_service=MultiProcessingReadingService(2, "fork"))
sizes = []
for epoch in range(31):
    list(islice(loader, 5))
    if epoch % 10 == 0:
        sizes.append(megabytes())
if sizes[3] - sizes[2] > 20 and sizes[2] - sizes[1] > 20:
    print(f"FAULT: the processes held {sizes} MB after 1, 11, 21 and 31 abandoned epochs")
loader.shutdown()
