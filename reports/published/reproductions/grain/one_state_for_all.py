"""A rank takes the state of another rank in silence, as torch.distributed.checkpoint would hand it over."""

from itertools import islice

import grain


def build(rank):
    return iter(grain.MapDataset.range(48)[rank::2])


states, seen = [], []
for rank, steps in enumerate((2, 4)):
    samples = build(rank)
    seen += islice(samples, steps)
    states.append(samples.get_state())
for rank in range(2):
    samples = build(rank)
    samples.set_state(states[0])
    seen += samples
if len(seen) > len(set(seen)):
    print(f"FAULT: with rank 0's state on both ranks, {len(seen) - len(set(seen))} samples came twice")
