"""A DataLoader as Accelerate prepares it, with its seedable sampler and its stateful loader."""

from collections.abc import Sequence
from importlib.metadata import version
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torchdata.stateful_dataloader  # noqa: F401  (Accelerate would import it in every run)
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader
from accelerate.utils import DataLoaderConfiguration, set_seed
from torch.utils.data import DataLoader, RandomSampler

from loaderproof._adapters.mesh import device_mesh, need_neighbours
from loaderproof._adapters.states import FROM_STATEFUL, RESIZING, own_state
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


class CheckpointReader(StatefulReader):
    """Its state is the folder that `save_state` writes, which also holds the rank's global generators."""

    def __init__(self, accelerator: Any, loader: Any, setup: Setup) -> None:
        super().__init__(loader, setup, loader.set_epoch)
        self.accelerator = accelerator

    def state(self) -> dict[str, bytes]:
        with TemporaryDirectory() as folder:
            self.accelerator.save_state(folder)
            return {path.name: path.read_bytes() for path in Path(folder).iterdir()}

    def resumed(self, setup: Setup, states: Sequence[Any] | None) -> StatefulReader:
        if states is not None:
            with TemporaryDirectory() as folder:
                for state in [*states, own_state(setup, states)]:
                    for name, content in state.items():
                        Path(folder, name).write_bytes(content)
                self.accelerator.load_state(folder)
        return self

    def close(self) -> None:
        super().close()
        self.accelerator = None


class Accelerate(Adapter):
    name = "accelerate"
    version = version("accelerate")

    def promises(self, setup: Setup) -> Promises:
        if setup.shuffle and not len(setup.source):
            raise Unsupported("torch's RandomSampler refuses an empty dataset")
        need_neighbours(setup, "Accelerate")
        # A state is for the same script, and holds no random numbers of workers.
        unsaved = ("CKPT-06", *RESIZING, *(["CKPT-07"] if setup.workers else []))
        return Promises(
            features=WRAPPER_FEATURES | {"evaluation", "set_epoch", "mesh", "timed"},
            tail="keep" if setup.evaluation else "pad",
            tail_bound=(setup.world_size or 1) * (setup.batch_size or 1) - 1,
            short_batches=1,
            resume_after_last_step="next",
            seeds_globals=True,
            guarantees=TIMEOUT_GUARANTEE | {"SEED-06": f"{_GUIDES}/concept_guides/internal_mechanism"},
            inherited=DATALOADER_FAULTS | {"ELASTIC-04": FROM_STATEFUL["ELASTIC-04"]},
            limits={
                **dict.fromkeys(unsaved, f"{_GUIDES}/usage_guides/checkpoint"),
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
        if not setup.mesh:
            return CheckpointReader(accelerator, accelerator.prepare(loader), setup).resumed(setup, states)
        prepared = _on_mesh(accelerator, loader, setup)
        return StatefulReader(prepared, setup, prepared.set_epoch).resumed(setup, states)
