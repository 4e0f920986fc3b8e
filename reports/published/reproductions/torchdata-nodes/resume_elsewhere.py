"""A Loader accepts a state of other ranks, another seed or other data, and loses samples."""

from torch.utils.data import DistributedSampler
from torchdata.nodes import Batcher, Loader, SamplerWrapper


def build(rank=0, ranks=1, seed=7, size=48):
    return Loader(Batcher(SamplerWrapper(DistributedSampler(range(size), ranks, rank, seed=seed)), 2))


def start(loader):
    """Six batches, and the state after them."""
    batches = iter(loader)
    return [number for _ in range(6) for number in next(batches)], loader.state_dict()


def finish(loader, state):
    loader.load_state_dict(state)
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
