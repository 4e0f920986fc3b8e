"""Each tensor from a worker holds a descriptor, and when they run out next() waits for ever."""

import multiprocessing
import os
import resource
import signal

import torch
from torchdata.nodes import IterableWrapper, Loader, ParallelMapper

kept = []


def hung(*_):
    print(f"FAULT: after {len(kept)} kept tensors, nothing came for 15 s", flush=True)
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(1)


resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
signal.signal(signal.SIGALRM, hung)
source = IterableWrapper(range(2000))
node = ParallelMapper(source, lambda _: torch.zeros(256), 2, method="process", multiprocessing_context="fork")
for tensor in Loader(node):
    kept.append(tensor)
    signal.alarm(15)
