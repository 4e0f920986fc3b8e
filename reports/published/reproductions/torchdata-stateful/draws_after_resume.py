"""The state holds no global generator, so a transform draws other numbers after a resume."""

import torch
from torchdata.stateful_dataloader import StatefulDataLoader


def noise(_):
    return torch.rand(()).item()


def build():
    torch.manual_seed(7)
    return StatefulDataLoader(range(8), collate_fn=noise)


loader = build()
items = iter(loader)
next(items)
state = loader.state_dict()
rest = list(items)
resumed = build()
resumed.load_state_dict(state)
if list(resumed) != rest:
    print("FAULT: the resumed loader drew other numbers than the uninterrupted one")
