"""If a worker is killed while it sends a large batch, the thread that reads it waits for ever."""

import multiprocessing
import os
import signal
import time

os.environ.update(PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1")

import torch_xla
from torch.utils.data import DataLoader
from torch_xla.distributed.parallel_loader import MpDeviceLoader


def hung(*_):
    print("FAULT: 20 s after a worker was killed, the epoch had neither ended nor raised", flush=True)
    os._exit(1)


data = ["x" * 2**20] * 200
loader = DataLoader(data, batch_size=None, num_workers=1, multiprocessing_context="fork")
batches = iter(MpDeviceLoader(loader, torch_xla.device()))
next(batches)
time.sleep(5)  # until the queues are full
multiprocessing.active_children()[0].kill()
signal.signal(signal.SIGALRM, hung)
signal.alarm(20)
list(batches)
