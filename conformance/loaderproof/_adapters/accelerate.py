"""A DataLoader as Accelerate prepares it, with its seedable sampler and its stateful loader."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import torchdata.stateful_dataloader  # noqa: F401  (Accelerate would import it in every run)
from accelerate import Accelerator
from accelerate.utils import DataLoaderConfiguration, set_seed
from torch.utils.data import DataLoader, RandomSampler

from loaderproof._adapters.torch_map import RESOURCE_LIMITS, Transformed
from loaderproof._adapters.wrappers import (
    TIMEOUT_GUARANTEE,
    WRAPPER_FEATURES,
    StatefulReader,
    loader_arguments,
    sample_transform,
)
from loaderproof._contract import Adapter, Promises, Setup, Unsupported

DOCS = "https://huggingface.co/docs/accelerate/package_reference/utilities"


class Accelerate(Adapter):
    name = "accelerate"
    version = version("accelerate")

    def promises(self, setup: Setup) -> Promises:
        if setup.shuffle and not len(setup.source):
            raise Unsupported("torch's RandomSampler refuses an empty dataset")
        return Promises(
            features=WRAPPER_FEATURES | {"evaluation"},
            tail="keep" if setup.evaluation else "pad",
            tail_bound=(setup.world_size or 1) * (setup.batch_size or 1) - 1,
            short_batches=1,
            resume_after_last_step="next",
            guarantees=TIMEOUT_GUARANTEE,
            limits={
                **RESOURCE_LIMITS,
                "SHARD-02": f"{DOCS}#accelerate.DataLoaderConfiguration",
                "SEED-10": f"{DOCS}#accelerate.utils.set_seed",
            },
        )

    def open(self, setup: Setup, states: Sequence[Any] | None = None) -> StatefulReader:
        configuration = DataLoaderConfiguration(
            even_batches=not setup.evaluation,
            use_seedable_sampler=setup.seed is not None,
            data_seed=setup.seed,
            use_stateful_dataloader=not setup.tuned,
        )
        accelerator = Accelerator(cpu=True, dataloader_config=configuration)
        if setup.seed is not None:
            set_seed(setup.seed, device_specific=True)
        dataset = Transformed(replace(setup, transform=sample_transform(setup)))
        arguments = loader_arguments(setup)
        # The sampler's own, as Accelerate advises. The loader's would seed all ranks' workers alike.
        generator = arguments.pop("generator")
        sampler = RandomSampler(dataset, generator=generator) if setup.shuffle else None
        loader = DataLoader(dataset, sampler=sampler, drop_last=setup.drop_last, **arguments)
        prepared = accelerator.prepare(loader)
        return StatefulReader(prepared, setup, prepared.set_epoch).resumed(setup, states)
