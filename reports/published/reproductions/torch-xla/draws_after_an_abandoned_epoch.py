"""With no workers, the thread of an epoch that was left goes on drawing from the global generators."""

import os
import random
import time

os.environ.update(PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1")

import torch_xla
from torch.utils.data import DataLoader, Dataset
from torch_xla.distributed.parallel_loader import MpDeviceLoader


class Augmented(Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        time.sleep(0.01)
        return random.randrange(10**9)


def first_draw_of_the_next_epoch(pause):
    random.seed(7)
    loader = MpDeviceLoader(DataLoader(Augmented(), batch_size=4), torch_xla.device())
    next(iter(loader))
    time.sleep(pause)
    draw = int(next(iter(loader))[0])
    time.sleep(5)  # until both threads have filled their queues
    return draw


at_once, later = first_draw_of_the_next_epoch(0), first_draw_of_the_next_epoch(5)
if at_once != later:
    print(f"FAULT: with seed 7, the next epoch began with {at_once}, but after a pause with {later}")
