"""MpDeviceLoader takes an exception from the loader that it wraps for the end of the epoch."""

import os

os.environ.update(PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1")

import torch
import torch_xla
from torch.utils.data import DataLoader, Dataset
from torch_xla.distributed.parallel_loader import MpDeviceLoader


class Numbers(Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        if index == 11:
            raise ValueError("sample 11 is corrupt")
        return torch.tensor(index)


delivered = list(MpDeviceLoader(DataLoader(Numbers(), batch_size=None), torch_xla.device()))
if len(delivered) < 24:
    print(f"FAULT: the loop ended normally after {len(delivered)} of 24 samples")
