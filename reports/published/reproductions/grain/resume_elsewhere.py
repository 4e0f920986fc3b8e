"""A DatasetIterator accepts a state of other ranks, another seed or other data, and loses samples."""

import grain


def build(rank=0, ranks=1, seed=7, size=48):
    return iter(grain.MapDataset.range(size).seed(seed).shuffle()[rank::ranks].batch(2))


def start(loader):
    """Six batches, and the state after them."""
    return [number for _ in range(6) for number in next(loader)], loader.get_state()


def finish(loader, state):
    loader.set_state(state)
    return [number for batch in loader for number in batch]


changes = {
    "3 ranks instead of 2": ([build(rank, 2) for rank in range(2)], [build(rank, 3) for rank in range(3)]),
    "another seed": ([build()], [build(seed=8)]),
    "more data": ([build()], [build(size=60)]),
}
for change, (old, new) in changes.items():
    shares, states = zip(*map(start, old), strict=True)
    rests = [finish(loader, states[rank % len(states)]) for rank, loader in enumerate(new)]
    seen = [int(number) for share in (*shares, *rests) for number in share]
    if lost := sorted(set(range(48)) - set(seen)):
        print(f"FAULT: resumed with {change}, the epoch ended with no error and without {lost}")
