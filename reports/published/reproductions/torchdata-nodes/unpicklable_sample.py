"""What a worker's queue cannot pickle is dropped, and ParallelMapper waits for it for ever."""

import multiprocessing
import os
import signal
import threading

from torchdata.nodes import IterableWrapper, Loader, ParallelMapper


def load(index):
    return threading.Lock() if index == 3 else index


def hung(*_):
    print("FAULT: neither the fourth sample nor an exception came within 15 s", flush=True)
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(1)


signal.signal(signal.SIGALRM, hung)
signal.alarm(15)
source = IterableWrapper(range(8))
node = ParallelMapper(source, load, 2, method="process", multiprocessing_context="fork")
list(Loader(node))
