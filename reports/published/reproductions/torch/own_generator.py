"""Each worker gets a copy of a generator that the dataset owns, and nothing reseeds it or warns."""

import numpy as np
from torch.utils.data import DataLoader, Dataset


class Noise(Dataset):
    def __init__(self):
        self.generator = np.random.default_rng(5)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.generator.random()


numbers = list(DataLoader(Noise(), None, num_workers=2, multiprocessing_context="fork"))
if numbers[0::2] == numbers[1::2]:
    print(f"FAULT: both workers drew {numbers[0::2]}")
