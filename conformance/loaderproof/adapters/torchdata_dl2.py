"""DataLoader2 of torchdata 0.9, its last release."""

from dataclasses import replace

from loaderproof.adapter import Promises, Setup
from loaderproof.adapters.dataloader2_module import DataLoader2Module


class TorchdataDL2(DataLoader2Module):
    def __init__(self) -> None:
        super().__init__("torchdata.dataloader2")
        self.name = "torchdata-dl2"

    def promises(self, setup: Setup) -> Promises:
        return replace(super().promises(setup), guarantees={}, limits={})
