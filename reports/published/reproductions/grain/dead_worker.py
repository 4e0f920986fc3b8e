"""The consumer waits for ever for a worker that has exited with code 0."""

import multiprocessing
import os
import signal
import time

import grain


def load(index):
    if index == 3:
        time.sleep(1)  # lets the earlier samples out
        os._exit(0)
    return index


def hung(*_):
    print("FAULT: 15 s after the worker had gone, next() had neither returned nor raised", flush=True)
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, hung)
    dataset = grain.MapDataset.range(8).map(load).to_iter_dataset(grain.ReadOptions(0, 0))
    for _ in dataset.mp_prefetch(grain.MultiprocessingOptions(1)):
        signal.alarm(15)
