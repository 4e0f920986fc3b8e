"""If the wrapped loader raises as its iterator is made, the consumer waits for ever."""

import os
import signal

os.environ.update(PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1")

import torch_xla
from torch.utils.data import DataLoader
from torch_xla.distributed.parallel_loader import MpDeviceLoader


def hung(*_):
    print(
        "FAULT: 20 s after a lambda could not be pickled, the epoch had neither ended nor raised", flush=True
    )
    os._exit(1)


if __name__ == "__main__":
    loader = DataLoader(range(24), num_workers=1, collate_fn=lambda x: x, multiprocessing_context="spawn")
    batches = iter(MpDeviceLoader(loader, torch_xla.device()))
    signal.signal(signal.SIGALRM, hung)
    signal.alarm(20)
    list(batches)
