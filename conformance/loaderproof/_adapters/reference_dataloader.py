"""This project's drop-in DataLoader, with the very arguments that torch's is given."""

import importlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from loaderproof._adapters import reference_version
from loaderproof._adapters.torch_map import SEED_LIMITS, TorchMap
from loaderproof._adapters.torchdata_stateful import StatefulTorchReader
from loaderproof._contract import Promises, Setup
from loaderproof._spec import REQUIREMENTS

_DOCS = "docs/dataloader.md"


class ReferenceDataLoader(TorchMap):
    name = "reference-dataloader"
    concurrent_runs = True

    def __init__(self) -> None:
        self.api, self.version = importlib.import_module("dataloader2"), reference_version()

    def promises(self, setup: Setup) -> Promises:
        of_torch = super().promises(setup)
        # Its orders and random numbers are torch's, and so are their limits.
        limits = {name: of_torch.limits[name] for name in SEED_LIMITS if name != "SEED-13"}
        added = [name for name in REQUIREMENTS if name.startswith(("FAULT", "RES", "CKPT", "ELASTIC"))]
        return replace(
            of_torch,
            features={*of_torch.features, "set_epoch", "peek"},
            read_ahead=None,
            guarantees=dict.fromkeys([*added, "SEED-13"], _DOCS),
            limits=limits,
        )

    def open(self, setup: Setup, states: Sequence[Any] | None = None) -> StatefulTorchReader:
        # One argument does what torch's tuned row needs a dataset of whole batches and a thread pool for.
        threaded = setup.threads and setup.batch_size is not None
        arguments = self.arguments(replace(setup, tuned=False) if threaded else setup)
        loader = self.api.DataLoader(**arguments, num_threads=setup.threads if threaded else 0)
        if states is not None:
            loader.load_state_dict(list(states))
        return StatefulTorchReader(loader, setup)
