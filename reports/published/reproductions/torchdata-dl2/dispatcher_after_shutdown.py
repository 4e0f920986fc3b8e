"""After shutdown() in mid-epoch, the dispatching process may live on. It is a race, so this tries often."""

import multiprocessing
import time

from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES
from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
from torchdata.datapipes.iter import IterableWrapper

for attempt in range(20):
    pipe = IterableWrapper(range(120)).sharding_filter()
    pipe = pipe.sharding_round_robin_dispatch(SHARDING_PRIORITIES.MULTIPROCESSING).map(str)
    loader = DataLoader2(pipe, reading_service=MultiProcessingReadingService(2, "fork"))
    items = iter(loader)
    for _ in range(6):
        next(items)
    time.sleep(attempt % 4 / 20)
    loader.shutdown()
    for process in multiprocessing.active_children():
        process.join(10)
    if alive := multiprocessing.active_children():
        print(f"FAULT: in attempt {attempt}, {len(alive)} process was alive 10 s after shutdown()")
        for process in alive:
            process.kill()
        break
