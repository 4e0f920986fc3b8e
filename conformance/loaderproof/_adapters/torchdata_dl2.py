"""DataLoader2 of torchdata 0.9, its last release."""

from dataclasses import replace

from loaderproof._adapters.dataloader2_module import DataLoader2Module
from loaderproof._adapters.states import RESIZING, RESUMING
from loaderproof._contract import Promises, Setup

# Its docs call checkpoints a work in progress, and none of its own services can take one.
_UNFINISHED = "https://pytorch.org/data/0.9/reading_service.html#extend-readingservice"
# The docstring of `finalize`: it "properly exits all subprocesses".
_EXITS = "https://github.com/pytorch/data/blob/v0.9.0/torchdata/dataloader2/reading_service.py"


class TorchdataDL2(DataLoader2Module):
    def __init__(self) -> None:
        super().__init__("torchdata.dataloader2")
        self.name = "torchdata-dl2"

    def promises(self, setup: Setup) -> Promises:
        limits = dict.fromkeys((*RESUMING, *RESIZING, "CKPT-06"), _UNFINISHED)
        guarantees = {"RES-01": _EXITS} if setup.dispatch else {}
        return replace(super().promises(setup), guarantees=guarantees, limits=limits)
