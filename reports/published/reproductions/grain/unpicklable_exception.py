"""An exception that cannot be pickled is dropped by the worker's queue, and the consumer waits for ever."""

import multiprocessing
import os
import signal
import threading

import grain


def load(index):
    if index == 3:
        raise ValueError(threading.Lock())
    return index


def hung(*_):
    print("FAULT: neither the fourth sample nor its exception came within 15 s", flush=True)
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(1)


if __name__ == "__main__":
    dataset = grain.MapDataset.range(8).map(load).to_iter_dataset(grain.ReadOptions(0, 0))
    signal.signal(signal.SIGALRM, hung)
    for _ in dataset.mp_prefetch(grain.MultiprocessingOptions(1)):
        signal.alarm(15)
