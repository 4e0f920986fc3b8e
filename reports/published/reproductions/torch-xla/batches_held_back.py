"""MpDeviceLoader hands batches on eight at a time, so ready ones wait for a slow later one."""

import os
import threading

os.environ.update(PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1")

import torch
import torch_xla
from torch.utils.data import DataLoader
from torch_xla.distributed.parallel_loader import MpDeviceLoader

first_was_delivered = threading.Event()


def load(index):
    if index == 3 and not first_was_delivered.wait(10):
        print("FAULT: batch 0 was still not delivered after batch 3 had been loading for 10 s")
    return torch.tensor(index)


for _ in MpDeviceLoader(DataLoader(range(16), batch_size=None, collate_fn=load), torch_xla.device()):
    first_was_delivered.set()
