"""A DatasetIterator accepts a state of another seed or other data, and loses samples."""

import grain


def build(seed=7, size=48):
    return iter(grain.MapDataset.range(size).seed(seed).shuffle().batch(2))


def start(loader):
    """Six batches, and the state after them."""
    return [number for _ in range(6) for number in next(loader)], loader.get_state()


def finish(loader, state):
    loader.set_state(state)
    return [number for batch in loader for number in batch]


changes = {
    "another seed": build(seed=8),
    "more data": build(size=60),
}
for change, new in changes.items():
    first, state = start(build())
    seen = [int(number) for number in first + finish(new, state)]
    if lost := sorted(set(range(48)) - set(seen)):
        print(f"FAULT: resumed with {change}, the epoch ended with no error and without {lost}")
