"""A state saved with workers cannot be loaded without them, nor the other way round."""

from torchdata.nodes import IterableWrapper, Loader, ParallelMapper


def build(workers):
    return Loader(ParallelMapper(IterableWrapper(range(8)), abs, workers))


old, new = build(2), build(0)
next(iter(old))
new.load_state_dict(old.state_dict())
try:
    list(new)
except KeyError as error:
    print(f"FAULT: resumed with no workers instead of 2, it raised {error!r}")
