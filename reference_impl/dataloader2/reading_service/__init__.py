"""Reading services decide where a graph runs and how it is sharded."""

from dataloader2.reading_service.distributed import DistributedReadingService
from dataloader2.reading_service.in_process import InProcessReadingService
from dataloader2.reading_service.interface import (
    CheckpointableReadingServiceInterface,
    ReadingServiceInterface,
)
from dataloader2.reading_service.multiprocess import (
    MultiProcessingReadingService,
    PrototypeMultiProcessingReadingService,
)
from dataloader2.reading_service.ray import RayReadingService
from dataloader2.reading_service.sequential import SequentialReadingService

__all__ = [
    "CheckpointableReadingServiceInterface",
    "DistributedReadingService",
    "InProcessReadingService",
    "MultiProcessingReadingService",
    "PrototypeMultiProcessingReadingService",
    "RayReadingService",
    "ReadingServiceInterface",
    "SequentialReadingService",
]
