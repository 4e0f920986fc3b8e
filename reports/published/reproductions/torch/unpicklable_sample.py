"""A sample that cannot be pickled is dropped by the worker's queue, and the DataLoader waits for ever."""

import os
import signal
import threading

from torch.utils.data import DataLoader


def hung(*_):
    print("FAULT: neither the second sample nor an exception came within 15 s", flush=True)
    os._exit(1)


signal.signal(signal.SIGALRM, hung)
samples = iter(
    DataLoader([0, threading.Lock(), 2], batch_size=None, num_workers=1, multiprocessing_context="fork")
)
next(samples)
signal.alarm(15)
next(samples)
