"""A StopIteration from a map-style dataset ends the DataLoader's epoch, with no error."""

from torch.utils.data import DataLoader, Dataset


class Numbers(Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        return next(iter([])) if index == 5 else index


for workers in (0, 2):
    delivered = list(DataLoader(Numbers(), batch_size=None, num_workers=workers))
    if len(delivered) < 23:
        print(f"FAULT: with {workers} workers the epoch ended quietly after {len(delivered)} of 24 samples")
