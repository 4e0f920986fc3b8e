"""After a resume from the end of an epoch, the states of the next epoch all point at its start."""

from torch.utils.data import DistributedSampler
from torchdata.nodes import Loader, SamplerWrapper


def build(state=None):
    loader = Loader(SamplerWrapper(DistributedSampler(range(24), 1, 0)))
    if state is not None:
        loader.load_state_dict(state)
    return loader


first = build()
list(first)
second = build(first.state_dict())
samples = iter(second)
before = [next(samples) for _ in range(12)]
after = list(build(second.state_dict()))
if len(before + after) > 24:
    print(f"FAULT: after 12 of 24 samples, a resume delivered {len(after)}")
