"""A StopIteration from the mapped function is taken for the end of the data."""

from torchdata.nodes import IterableWrapper, Loader, Mapper


def load(index):
    return next(iter([])) if index == 5 else index


seen = list(Loader(Mapper(IterableWrapper(range(24)), load)))
print(f"FAULT: the epoch ended with no error after {len(seen)} of 24 samples")
