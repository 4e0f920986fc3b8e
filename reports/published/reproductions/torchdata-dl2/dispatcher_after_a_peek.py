"""Behind a dispatcher and a cache, the epoch after one that was left early never begins."""

import multiprocessing
import os
import signal
import time

from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES
from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
from torchdata.datapipes.iter import IterableWrapper


def slowly(number):
    time.sleep(0.005)
    return number


def hung(*_):
    print("FAULT: 20 s after a peek, the next two epochs had not ended", flush=True)
    for process in multiprocessing.active_children():
        process.kill()
    os._exit(1)


pipe = IterableWrapper(range(240)).sharding_filter()
pipe = pipe.sharding_round_robin_dispatch(SHARDING_PRIORITIES.MULTIPROCESSING).map(slowly)
loader = DataLoader2(
    pipe.in_memory_cache().batch(4), reading_service=MultiProcessingReadingService(2, "fork")
)
next(iter(loader))
signal.signal(signal.SIGALRM, hung)
signal.alarm(20)
print([sum(map(len, loader)) for _ in range(2)])
loader.shutdown()
