"""MpDeviceLoader turns the tuples in a batch into lists."""

import os

os.environ.update(PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1")

import torch
import torch_xla
from torch.utils.data import DataLoader
from torch_xla.distributed.parallel_loader import MpDeviceLoader

loader = DataLoader([{"pair": (torch.zeros(1), 1)}], batch_size=None, collate_fn=lambda sample: sample)
(batch,) = MpDeviceLoader(loader, torch_xla.device())
if type(batch["pair"]) is not type(next(iter(loader))["pair"]):
    print(f"FAULT: a tuple came as a {type(batch['pair']).__name__}")
