"""A loader that waits for its storage.

loaderproof profile examples/profile_factory.py:make_loader --step-ms 30
"""

import time

import torch
from torch.utils.data import DataLoader, Dataset


def download(index):
    time.sleep(0.01)  # as a request to an object store does
    return torch.full((3, 32, 32), float(index))


def normalise(image):
    return (image - image.mean()) / 255


class Images(Dataset):
    def __len__(self):
        return 50_000

    def __getitem__(self, index):
        return normalise(download(index))


def make_loader(num_workers=2):
    return DataLoader(Images(), batch_size=16, shuffle=True, num_workers=num_workers)
