"""Each kept tensor holds a descriptor, and when they run out DataLoader2 hangs or raises."""

import os
import resource
import signal

import torch
from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
from torchdata.datapipes.iter import IterableWrapper


def hung(*_):
    print(f"FAULT: after {len(kept)} kept batches, nothing came for 15 s", flush=True)
    os._exit(1)


signal.signal(signal.SIGALRM, hung)
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
pipe = IterableWrapper([256] * 2000).sharding_filter().map(torch.zeros)
kept = []
try:
    for batch in DataLoader2(pipe, reading_service=MultiProcessingReadingService(2, "fork")):
        kept.append(batch)
        signal.alarm(15)
except (RuntimeError, OSError) as error:
    print(f"FAULT: after {len(kept)} kept batches, it raised {error!r}", flush=True)
    os._exit(1)
