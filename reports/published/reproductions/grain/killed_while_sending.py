"""The consumer waits for ever for the rest of a large sample whose worker was killed while it sent it."""

import multiprocessing
import os
import signal
import time

import grain


def load(index):
    return bytes(2**20)


def hung(*_):
    print("FAULT: 15 s after the worker was killed, next() had neither returned nor raised", flush=True)
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(1)


if __name__ == "__main__":
    dataset = grain.MapDataset.range(120).map(load).to_iter_dataset(grain.ReadOptions(0, 0))
    samples = iter(dataset.mp_prefetch(grain.MultiprocessingOptions(2)))
    for _ in range(6):
        next(samples)
    time.sleep(3)
    multiprocessing.active_children()[0].kill()
    signal.signal(signal.SIGALRM, hung)
    signal.alarm(15)
    list(samples)
