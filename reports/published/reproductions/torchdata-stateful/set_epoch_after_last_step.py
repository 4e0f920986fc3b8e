"""A state from the last step of an epoch makes a loop that counts its own epochs skip the next one."""

from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader


def build():
    return StatefulDataLoader(range(8), 2, sampler=DistributedSampler(range(8), 1, 0))


loader = build()
for _ in loader:
    state = loader.state_dict()

loader = build()
loader.load_state_dict(state)
loader.sampler.set_epoch(1)
if not list(loader):
    print("FAULT: resumed after the last step of epoch 0, epoch 1 had no batches")
