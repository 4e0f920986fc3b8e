"""limit(0) lets one item through."""

from torchdata.dataloader2 import DataLoader2, InProcessReadingService
from torchdata.datapipes.iter import IterableWrapper

items = iter(DataLoader2(IterableWrapper(range(8)), reading_service=InProcessReadingService()))
items.limit(0)
if delivered := list(items):
    print(f"FAULT: under limit(0) the loader delivered {delivered}")
