"""A StopIteration from a transform is taken for the end of the data."""

import grain


def load(index):
    return next(iter([])) if index == 5 else index


seen = list(grain.MapDataset.range(24).map(load).to_iter_dataset(grain.ReadOptions(0, 0)))
print(f"FAULT: the epoch ended with no error after {len(seen)} of 24 samples")
