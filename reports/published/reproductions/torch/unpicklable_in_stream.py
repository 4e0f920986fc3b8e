"""A stream's last sample, if it cannot be pickled, is dropped by the worker's queue, and the epoch ends."""

import threading

from torch.utils.data import DataLoader, IterableDataset


class Stream(IterableDataset):
    def __iter__(self):
        return iter([0, 1, threading.Lock()])


delivered = list(DataLoader(Stream(), batch_size=None, num_workers=1, multiprocessing_context="fork"))
print(f"FAULT: the epoch ended normally after {len(delivered)} of 3 samples")
