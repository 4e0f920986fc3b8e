"""An MpDeviceLoader that is dropped in mid-epoch keeps its threads and workers, and has no close."""

import gc
import multiprocessing
import os
import time

os.environ.update(PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1")

import torch
import torch_xla
from torch.utils.data import DataLoader
from torch_xla.distributed.parallel_loader import MpDeviceLoader

loader = DataLoader(torch.arange(200), batch_size=None, num_workers=2, multiprocessing_context="fork")
next(iter(MpDeviceLoader(loader, torch_xla.device())))
del loader
gc.collect()
time.sleep(10)
if workers := multiprocessing.active_children():
    print(f"FAULT: {len(workers)} workers were alive 10 s after the last reference to the loader went")
