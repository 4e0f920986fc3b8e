"""The epoch after one that a limit left paused is empty."""

from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
from torchdata.datapipes.iter import IterableWrapper

pipe = IterableWrapper(range(24)).sharding_filter()
loader = DataLoader2(pipe, reading_service=MultiProcessingReadingService(2, "fork"))
items = iter(loader)
items.limit(3)
list(items)
if len(delivered := list(loader)) != 24:
    print(f"FAULT: the next epoch delivered {delivered}")
loader.shutdown()
