"""Pass a loader through the framework that shards it."""

import importlib
import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import torch

from loaderproof._adapters.loading import AdapterError
from loaderproof._remote.audit.inspection import is_dataloader2, torch_loader
from loaderproof._remote.audit.program import AuditProgram


class _Prepared(Exception):
    """Carries the loader out of `fit`, whose collectives would turn unequal steps into a hang."""


def prepared(made: Any, program: AuditProgram) -> Any:
    via = program.via
    if _is_data_module(made) and via != "lightning":
        raise AdapterError(f"{program.factory} returned a LightningDataModule; add --via lightning.")
    if isinstance(made, list | tuple | Mapping):
        members = made.values() if isinstance(made, Mapping) else made
        if any(torch_loader(each) is not None or is_dataloader2(each) for each in islice(members, 16)):
            found = f"{program.factory} returned a {type(made).__name__} that holds a loader"
            raise AdapterError(f"{found}; name a function that returns that loader alone.")
    iterable = hasattr(made, "__iter__") or hasattr(made, "__getitem__")
    if not (_is_data_module(made) or iterable) or isinstance(made, str | bytes | Mapping):
        raise AdapterError(
            f"{program.factory} returned {type(made).__name__}, which is no iterable of batches."
        )
    if via is None or isinstance(made, Iterator):  # both leave an iterator as it is
        return made
    if via == "lightning":
        return _through_lightning(made, program)
    # On one rank, Accelerate would only hide the loader's settings.
    accelerator = importlib.import_module("accelerate").Accelerator(cpu=True)
    return made if program.plan.kind == "baseline" else accelerator.prepare(made)


def _is_data_module(made: object) -> bool:
    return any(kind.__name__ == "LightningDataModule" for kind in type(made).__mro__)


def _through_lightning(made: Any, program: AuditProgram) -> Any:
    older = any(kind.__module__.startswith("pytorch_lightning.") for kind in type(made).__mro__)
    package = "pytorch_lightning" if older or "lightning.pytorch" not in sys.modules else "lightning.pytorch"
    lightning = importlib.import_module(package)
    environments = importlib.import_module(f"{package}.plugins.environments")

    class Idle(lightning.LightningModule):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def configure_optimizers(self) -> None:
            """None is needed."""

        def training_step(self, batch: Any, index: int) -> None:
            """Never reached."""

        def on_train_start(self) -> None:
            raise _Prepared(self.trainer.train_dataloader)

    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=program.plan.world_size // program.plan.nodes,
        num_nodes=program.plan.nodes,
        strategy="ddp",
        plugins=[environments.TorchElasticEnvironment()],
        max_epochs=1,
        limit_val_batches=0,
        default_root_dir=program.folder,
        barebones=True,
    )
    try:
        trainer.fit(Idle(), **{"datamodule" if _is_data_module(made) else "train_dataloaders": made})
    except _Prepared as carrier:
        loader = carrier.args[0]
    else:
        return []  # Lightning does not begin to train on an empty loader
    if isinstance(loader, list | tuple | dict):
        raise AdapterError(f"To Lightning, {program.factory} gives several loaders; audit one at a time.")
    return loader
