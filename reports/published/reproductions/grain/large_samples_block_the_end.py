"""With samples larger than a pipe under way, close() does not return, and a script does not exit."""

import multiprocessing
import os
import signal
import time

import grain


def load(index):
    return bytes(2**20)


def hung(*_):
    print("FAULT: close() had not returned after 25 s", flush=True)
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, hung)
    dataset = grain.MapDataset.range(120).map(load).to_iter_dataset(grain.ReadOptions(0, 0))
    for _ in range(5):
        samples = iter(dataset.mp_prefetch(grain.MultiprocessingOptions(2)))
        for _ in range(6):
            next(samples)
        time.sleep(1)
        signal.alarm(25)
        samples.close()
        signal.alarm(0)
