"""DataLoader2 of torchdata 0.9, its last release."""

from dataclasses import replace

from loaderproof._adapters.dataloader2_module import DataLoader2Module
from loaderproof._contract import Promises, Setup

# Its docs call checkpoints a work in progress, and none of its own services can take one.
_UNFINISHED = "https://pytorch.org/data/0.9/reading_service.html#extend-readingservice"
_RESUMING = ("CKPT-01", "CKPT-02", "CKPT-03", "CKPT-04", "CKPT-06", "ELASTIC-01", "ELASTIC-03")


class TorchdataDL2(DataLoader2Module):
    def __init__(self) -> None:
        super().__init__("torchdata.dataloader2")
        self.name = "torchdata-dl2"

    def promises(self, setup: Setup) -> Promises:
        return replace(super().promises(setup), guarantees={}, limits=dict.fromkeys(_RESUMING, _UNFINISHED))
