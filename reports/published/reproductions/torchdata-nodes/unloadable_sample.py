"""A sample that cannot be unpickled ends the thread that sorts results, and next() waits for ever."""

import multiprocessing
import os
import signal

from torchdata.nodes import IterableWrapper, Loader, ParallelMapper


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


def load(index):
    return Unloadable() if index == 3 else index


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
