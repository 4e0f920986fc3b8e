"""A rank takes the state of another rank in silence, as torch.distributed.checkpoint would hand it over."""

from itertools import islice

from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader


def build(rank):
    return prepare_data_loader(DataLoader(range(48), 4), None, 2, rank, use_stateful_dataloader=True)


states, seen = [], []
for rank, steps in enumerate((2, 4)):
    loader = build(rank)
    seen += [int(number) for batch in islice(loader, steps) for number in batch]
    states.append(loader.state_dict())
for rank in range(2):
    loader = build(rank)
    loader.load_state_dict(states[0])
    seen += [int(number) for batch in loader for number in batch]
if len(seen) > len(set(seen)):
    print(f"FAULT: with rank 0's state on both ranks, {len(seen) - len(set(seen))} samples came twice")
