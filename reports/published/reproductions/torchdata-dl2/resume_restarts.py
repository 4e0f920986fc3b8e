"""A DataLoader2 that loads a state from mid-epoch starts the epoch again."""

from torchdata.dataloader2 import DataLoader2, InProcessReadingService
from torchdata.datapipes.iter import IterableWrapper


def build():
    return DataLoader2(IterableWrapper(range(8)), reading_service=InProcessReadingService())


loader = build()
items = iter(loader)
seen = [next(items) for _ in range(3)]
resumed = build()
resumed.load_state_dict(loader.state_dict())
if seen + (rest := list(resumed)) != list(range(8)):
    print(f"FAULT: after {seen}, the resumed loader delivered {rest}")
