"""An exception of a class that cannot be pickled is lost, and with it the rest of that worker's share."""

from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper


def decode(number):
    class LocalError(Exception):
        pass

    if number == 11:
        raise LocalError("sample 11 is corrupt")
    return number


pipe = IterableWrapper(range(24)).sharding_filter().map(decode)
delivered = list(DataLoader(pipe, batch_size=None, num_workers=2, multiprocessing_context="fork"))
print(f"FAULT: the epoch ended normally after {len(delivered)} of 24 samples")
