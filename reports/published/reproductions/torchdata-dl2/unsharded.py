"""With no sharding_filter, each worker delivers all the data, and nothing warns."""

import warnings

from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
from torchdata.datapipes.iter import IterableWrapper

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always", UserWarning)
    loader = DataLoader2(IterableWrapper(range(3)), reading_service=MultiProcessingReadingService(2, "fork"))
    delivered = list(loader)
    loader.shutdown()
if len(delivered) > 3 and not any("shard" in str(each.message) for each in caught):
    print(f"FAULT: 3 samples came as {delivered}, with no warning")
