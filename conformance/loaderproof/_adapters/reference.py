"""This project's DataLoader2: the recipe of any DataLoader2 module, held to tighter promises."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from loaderproof._adapters import reference_version
from loaderproof._adapters.dataloader2_module import DataLoader2Module
from loaderproof._contract import Promises, Setup
from loaderproof._spec import REQUIREMENTS


class Reference(DataLoader2Module):
    concurrent_runs = True

    def __init__(self) -> None:
        super().__init__("dataloader2")
        self.name = "reference"
        self.version = reference_version()

    def promises(self, setup: Setup) -> Promises:
        item = (setup.batch_size or 1) if setup.any_layout else 1
        return replace(
            super().promises(setup),
            tail_bound=((setup.world_size or 1) - 1) * item,
            guarantees=dict.fromkeys(REQUIREMENTS, "docs/reference.md"),
        )

    def state_to_load(self, setup: Setup, states: Sequence[Any]) -> Any:
        return list(states)
