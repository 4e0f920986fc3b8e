"""A model with dropout, trained on two ranks."""

import os
import signal

import torch
from torch import nn
from torch.utils.data import Dataset, DistributedSampler

from dataloader2 import DataLoader
from tests.dropin.data import bits
from tests.reference.helpers import on_ranks


class Augmented(Dataset):
    def __len__(self):
        return 45

    def __getitem__(self, index):
        return index, torch.full((8,), index / 45) + torch.randn(8), torch.tensor([index % 2 + 0.0])


def train(rank, loader_class, folder=None, dies_at=None):
    """The samples and the weights. With a folder it saves at step 8, or resumes from what is there."""
    path = folder and folder / f"rank-{rank}.pt"
    saved = torch.load(path) if path and path.exists() else None
    torch.manual_seed(rank + 100 * bool(saved))
    model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.5), nn.Linear(16, 1))
    wrapped, optimizer = nn.parallel.DistributedDataParallel(model), torch.optim.SGD(model.parameters(), 0.05)
    loader = loader_class(dataset := Augmented(), 4, sampler=DistributedSampler(dataset), num_workers=2)
    seen, first_epoch = [], 0
    if saved:
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
        torch.set_rng_state(saved["rng"])
        seen, first_epoch = saved["seen"], saved["epoch"]
    for epoch in range(first_epoch, 3):
        loader.sampler.set_epoch(epoch)
        for ids, inputs, targets in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(wrapped(inputs), targets).backward()
            optimizer.step()
            seen.append(ids.tolist())
            if path and len(seen) == 8:
                state = {"model": model.state_dict(), "loader": loader.state_dict(), "seen": seen}
                torch.save(state | {"epoch": epoch, "rng": torch.get_rng_state()}, path)
            if len(seen) == dies_at:
                torch.distributed.barrier()
                os.kill(os.getpid(), signal.SIGKILL)
    return seen, bits(dict(model.state_dict()))


def test_the_weights_are_those_of_torch_even_after_a_kill(tmp_path):
    with_torch = on_ranks(2, lambda rank: train(rank, torch.utils.data.DataLoader))
    assert len(with_torch[0][0]) == 18
    assert on_ranks(2, lambda rank: train(rank, DataLoader)) == with_torch
    assert on_ranks(2, lambda rank: killed(rank, tmp_path)) == [None, None]
    assert on_ranks(2, lambda rank: train(rank, DataLoader, tmp_path)) == with_torch


def killed(rank, folder):
    try:
        train(rank, DataLoader, folder, dies_at=10)
    finally:  # the other rank's death may end this one's barrier first
        os.kill(os.getpid(), signal.SIGKILL)
