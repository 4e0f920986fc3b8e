"""What the training jobs share. Each resumes from its folder if it can, and knows nothing of loaderproof.

The first start of a job is killed a few steps after a checkpoint in its second epoch.
"""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import Dataset, random_split

FOLDER = Path(sys.argv[1])
EPOCHS, BATCH, SAVE_EVERY, KILL_AT = 3, 4, 5, 17
FIRST_START = not (FOLDER / "killed").exists()


class Noisy(Dataset):
    """With no id, and other content at every reading."""

    def __init__(self):
        self.points = torch.randn(120, 3, generator=torch.Generator().manual_seed(0))

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        return {"x": self.points[index] + 0.1 * torch.randn(3), "labels": self.points[index].sum(0, True)}


def split():
    return random_split(Noisy(), [96, 24], generator=torch.Generator().manual_seed(0))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))

    def forward(self, x, labels):
        return {"loss": torch.nn.functional.mse_loss(self.layers(x), labels)}


def die_at(step):
    if FIRST_START and step == KILL_AT:
        (FOLDER / "killed").touch()
        dist.barrier()
        os.kill(os.getpid(), signal.SIGKILL)


def finish(model):
    if dist.get_rank() == 0:
        (FOLDER / "weights.txt").write_text(str([each.tolist() for each in model.parameters()]))
