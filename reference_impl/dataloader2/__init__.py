"""The reference DataLoader2: torchdata's API, with even shards, exact resume and a fast transport."""

from dataloader2._frontends.dataloader.loader import DataLoader
from dataloader2._frontends.dataset.factory import from_dataset
from dataloader2._loader.iterator import DataLoader2Iterator
from dataloader2._loader.loader import DataLoader2
from dataloader2.error import PauseIteration
from dataloader2.reading_service import (
    CheckpointableReadingServiceInterface,
    DistributedReadingService,
    InProcessReadingService,
    MultiProcessingReadingService,
    PrototypeMultiProcessingReadingService,
    RayReadingService,
    ReadingServiceInterface,
    SequentialReadingService,
)
from dataloader2.shuffle_spec import ShuffleSpec

__all__ = [
    "CheckpointableReadingServiceInterface",
    "DataLoader",
    "DataLoader2",
    "DataLoader2Iterator",
    "DistributedReadingService",
    "InProcessReadingService",
    "MultiProcessingReadingService",
    "PauseIteration",
    "PrototypeMultiProcessingReadingService",
    "RayReadingService",
    "ReadingServiceInterface",
    "SequentialReadingService",
    "ShuffleSpec",
    "from_dataset",
]
