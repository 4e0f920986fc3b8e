"""The workers are forked from a thread while others run, so now and then one starts with a lock held."""

import multiprocessing
import os
import signal
import time

os.environ.update(PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1")

import torch
import torch_xla
from torch.utils.data import DataLoader
from torch_xla.distributed.parallel_loader import MpDeviceLoader


def job():
    os.setpgid(0, 0)
    loader = DataLoader(torch.arange(8), num_workers=4, multiprocessing_context="fork")
    list(MpDeviceLoader(loader, torch_xla.device()))


# Several at once, since a busy host holds up the thread that has the lock.
jobs, deadline = 0, time.monotonic() + 200
while time.monotonic() < deadline:
    group = [multiprocessing.get_context("fork").Process(target=job) for _ in range(8)]
    for process in group:
        process.start()
    jobs += len(group)
    for process in group:
        process.join(25)
    if hung := [process for process in group if process.is_alive()]:
        for process in hung:
            os.killpg(process.pid, signal.SIGKILL)
        print(f"FAULT: {len(hung)} of {jobs} jobs had not delivered their 8 samples after 25 s")
        break
