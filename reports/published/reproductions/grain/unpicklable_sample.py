"""A sample that cannot be pickled is dropped by the worker's queue, and the epoch ends without it."""

import threading

import grain


def load(index):
    return threading.Lock() if index == 3 else index


if __name__ == "__main__":
    dataset = grain.MapDataset.range(8).map(load).to_iter_dataset(grain.ReadOptions(0, 0))
    seen = list(dataset.mp_prefetch(grain.MultiprocessingOptions(1)))
    print(f"FAULT: the epoch ended with no error and only {seen}")
