"""A DataLoader as Accelerate prepares it, with its seedable sampler and its stateful loader."""

from collections.abc import Sequence
from importlib.metadata import version
from operator import itemgetter
from typing import Any

import torch
import torchdata.stateful_dataloader  # noqa: F401  (Accelerate would import it in every run)
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader
from accelerate.utils import DataLoaderConfiguration, set_seed
from torch.utils.data import DataLoader, RandomSampler

from loaderproof._adapters.mesh import device_mesh, need_neighbours
from loaderproof._adapters.states import FROM_STATEFUL, RESIZING
from loaderproof._adapters.torch_map import DATALOADER_FAULTS, RESOURCE_LIMITS, Transformed
from loaderproof._adapters.tuning import Groups, stack_for_torch
from loaderproof._adapters.wrappers import (
    TIMEOUT_GUARANTEE,
    WRAPPER_FEATURES,
    StatefulReader,
    loader_arguments,
)
from loaderproof._contract import Adapter, Promises, Setup, Unsupported

_GUIDES = "https://huggingface.co/docs/accelerate"
DOCS = f"{_GUIDES}/package_reference/utilities"


def _stack_group(groups: list[Any]) -> Any:
    return stack_for_torch(groups[0])


def _on_mesh(accelerator: Any, loader: DataLoader[Any], setup: Setup) -> Any:
    """What `Accelerator.prepare` calls. An Accelerator that has a mesh of its own needs FSDP and devices."""
    return prepare_data_loader(
        loader,
        rng_types=accelerator.rng_types,
        use_seedable_sampler=setup.seed is not None,
        data_seed=setup.seed,
        use_stateful_dataloader=True,
        torch_device_mesh=device_mesh(setup, {"dp": "dp_shard"}),
    )


class Accelerate(Adapter):
    name = "accelerate"
    version = version("accelerate")

    def promises(self, setup: Setup) -> Promises:
        if setup.shuffle and not len(setup.source):
            raise Unsupported("torch's RandomSampler refuses an empty dataset")
        need_neighbours(setup, "Accelerate")
        return Promises(
            features=WRAPPER_FEATURES | {"evaluation", "set_epoch", "mesh", "timed"},
            tail="keep" if setup.evaluation else "pad",
            tail_bound=(setup.world_size or 1) * (setup.batch_size or 1) - 1,
            short_batches=1,
            resume_after_last_step="next",
            guarantees=TIMEOUT_GUARANTEE | {"SEED-06": f"{_GUIDES}/concept_guides/internal_mechanism"},
            inherited=DATALOADER_FAULTS | FROM_STATEFUL,
            limits={
                # A state is for the same script, and holds no random numbers of workers.
                **dict.fromkeys(("CKPT-06", "CKPT-07", *RESIZING), f"{_GUIDES}/usage_guides/checkpoint"),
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
            use_stateful_dataloader=not (setup.tuned or setup.timed),
        )
        accelerator = Accelerator(cpu=True, dataloader_config=configuration)
        if setup.seed is not None:
            # On a mesh, by the data-parallel position: `device_specific` would add the global rank.
            set_seed(setup.seed + (setup.rank or 0) * bool(setup.mesh), device_specific=not setup.mesh)
        dataset: Any = Groups(setup) if setup.tuned else Transformed(setup)
        arguments = loader_arguments(setup)
        if setup.tuned:  # One index for each batch, as for torch. It shards batches, so these are of one.
            stacks = setup.collate and setup.batch_size
            arguments |= {"batch_size": 1, "collate_fn": _stack_group if stacks else itemgetter(0)}
        # The sampler's own, as Accelerate advises. The loader's would seed all ranks' workers alike.
        generator = arguments.pop("generator") and torch.Generator().manual_seed(setup.seed or 0)
        sampler = RandomSampler(dataset, generator=generator) if setup.shuffle else None
        loader = DataLoader(dataset, sampler=sampler, drop_last=setup.drop_last, **arguments)
        prepared = _on_mesh(accelerator, loader, setup) if setup.mesh else accelerator.prepare(loader)
        return StatefulReader(prepared, setup, prepared.set_epoch).resumed(setup, states)
