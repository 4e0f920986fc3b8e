"""close() waits without limit for a worker whose transform is stalled."""

import multiprocessing
import os
import signal
import time

import grain


def load(index):
    time.sleep(3600 if index else 0)
    return index


def hung(*_):
    print("FAULT: close() had not returned after 25 s", flush=True)
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(1)


if __name__ == "__main__":
    dataset = grain.MapDataset.range(8).map(load).to_iter_dataset(grain.ReadOptions(0, 0))
    samples = iter(dataset.mp_prefetch(grain.MultiprocessingOptions(1)))
    next(samples)
    signal.signal(signal.SIGALRM, hung)
    signal.alarm(25)
    samples.close()
