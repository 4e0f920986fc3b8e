"""torch's DataLoader over a DataPipe graph, which it shards and seeds by itself."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader

from loaderproof._adapters.pipeline import PIPE_FEATURES, SHUFFLE_BUFFER, build_pipeline, write_files
from loaderproof._adapters.torch_map import (
    DOCS,
    RESOURCE_LIMITS,
    SEED_LIMITS,
    TorchReader,
    as_it_is,
    loader_options,
    seed_process,
)
from loaderproof._contract import Adapter, Promises, Setup, Unsupported


class TorchDataPipe(Adapter):
    name = "torch-datapipe"
    version = str(torch.__version__)

    def promises(self, setup: Setup) -> Promises:
        estimated_length = f"{DOCS}#torch.utils.data.DataLoader"
        return Promises(
            features=PIPE_FEATURES | {"timeout", "evaluation"},
            shuffle_buffer=SHUFFLE_BUFFER,
            seeds_globals=True,
            guarantees={"FAULT-08": f"{DOCS}#torch.utils.data.DataLoader"},
            limits={
                **SEED_LIMITS,
                **RESOURCE_LIMITS,
                "CORE-06": estimated_length,
                "SHARD-08": estimated_length,
                "MP-07": f"{DOCS}#iterable-style-datasets",
            },
        )

    def prepare(self, setup: Setup) -> None:
        write_files(setup)

    def open(self, setup: Setup, states: Sequence[Any] | None = None) -> TorchReader:
        if states is not None:
            raise Unsupported("a DataLoader has no state")
        seed_process(setup)
        pipe = build_pipeline(setup)
        loader = DataLoader(pipe, batch_size=None, collate_fn=as_it_is, **loader_options(setup))
        return TorchReader(loader, setup)
