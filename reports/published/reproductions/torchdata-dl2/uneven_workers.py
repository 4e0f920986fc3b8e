"""DataLoader2 raises when a filter leaves one worker far fewer samples than another."""

from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
from torchdata.datapipes.iter import IterableWrapper


def mostly_even(number):
    return number % 2 == 0 or number % 17 == 1


pipe = IterableWrapper(range(60)).sharding_filter().filter(mostly_even)
loader = DataLoader2(pipe, reading_service=MultiProcessingReadingService(2, "fork"))
try:
    list(loader)
except Exception as error:
    print(f"FAULT: {error!r}")
