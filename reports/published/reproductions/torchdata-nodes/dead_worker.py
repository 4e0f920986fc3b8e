"""ParallelMapper never notices that a worker process has died, and waits for ever."""

import multiprocessing
import os
import signal

from torchdata.nodes import IterableWrapper, Loader, ParallelMapper


def load(index):
    if index == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return index


def hung(*_):
    print("FAULT: 15 s after a worker was killed, next() had neither returned nor raised", flush=True)
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(1)


signal.signal(signal.SIGALRM, hung)
signal.alarm(15)
source = IterableWrapper(range(8))
node = ParallelMapper(source, load, 2, method="process", multiprocessing_context="fork")
list(Loader(node))
