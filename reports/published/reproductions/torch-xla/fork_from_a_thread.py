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
    loader = DataLoader(torch.arange(8), num_workers=3, multiprocessing_context="fork")
    list(MpDeviceLoader(loader, torch_xla.device()))


jobs, deadline = 0, time.monotonic() + 200
while time.monotonic() < deadline:
    jobs += 1
    (process := multiprocessing.get_context("fork").Process(target=job)).start()
    process.join(20)
    if process.is_alive():
        os.killpg(process.pid, signal.SIGKILL)
        print(f"FAULT: job {jobs} had not delivered its 8 samples after 20 s")
        break
