"""An exception that cannot be pickled never leaves the worker, and the DataLoader waits for ever."""

import os
import signal

from torch.utils.data import DataLoader, Dataset


class Numbers(Dataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        class LocalError(Exception):
            pass

        if index == 1:
            raise LocalError("sample 1 is corrupt")
        return index


def hung(*_):
    print("FAULT: neither the second sample nor an exception came within 15 s", flush=True)
    os._exit(1)


signal.signal(signal.SIGALRM, hung)
samples = iter(DataLoader(Numbers(), batch_size=None, num_workers=1, multiprocessing_context="fork"))
next(samples)
signal.alarm(15)
next(samples)
