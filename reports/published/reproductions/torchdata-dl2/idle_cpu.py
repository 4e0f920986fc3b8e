"""DataLoader2 polls, so it uses the processor while the consumer sleeps."""

import multiprocessing
import time
from pathlib import Path

from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
from torchdata.datapipes.iter import IterableWrapper


def cpu_seconds():
    workers = (Path(f"/proc/{each.pid}/task") for each in multiprocessing.active_children())
    threads = (path.read_text() for folder in workers for path in folder.glob("*/schedstat"))
    return time.process_time() + sum(int(text.split()[0]) for text in threads) / 1e9


pipe = IterableWrapper(range(200)).sharding_filter()
loader = DataLoader2(pipe, reading_service=MultiProcessingReadingService(2, "fork"))
items = iter(loader)
next(items)
time.sleep(2)
before = cpu_seconds()
time.sleep(3)
if (cores := (cpu_seconds() - before) / 3) > 0.05:
    print(f"FAULT: the idle loader used {cores:.0%} of a core")
loader.shutdown()
