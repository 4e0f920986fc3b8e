"""Sharding over ranks where there are any, for code that runs both alone and under torchrun."""

from __future__ import annotations

import os
from typing import Any

from dataloader2._core.graph import walk
from dataloader2._core.topology import group_exists
from dataloader2._core.torch_imports import DataPipe
from dataloader2._frontends.dataset.sampled import Sampled
from dataloader2._plan.settings import Settings
from dataloader2.datapipes.iter.util.distributed import Uneven
from dataloader2.random import SeedGenerator
from dataloader2.reading_service import DistributedReadingService
from dataloader2.reading_service._base import BuiltInService
from dataloader2.reading_service.interface import GraphFn


class AutoDistributedService(DistributedReadingService):
    """With `distributed` None, the first epoch decides, by whether a process group exists."""

    _plannable = True

    def __init__(
        self, distributed: bool | None, uneven: Uneven, process_group: Any, trust_length: bool
    ) -> None:
        if distributed is False and process_group is not None:
            raise ValueError("distributed=False reads everything on this rank, so leave out process_group.")
        super().__init__(uneven=uneven, process_group=process_group, trust_length=trust_length)
        self._distributed = distributed

    def _has_ranks(self) -> bool:
        if self._distributed is not None:
            return self._distributed
        if not group_exists() and os.environ.get("WORLD_SIZE", "1") != "1":
            raise RuntimeError(
                f"WORLD_SIZE is {os.environ['WORLD_SIZE']}, but there is no process group, so each rank "
                "would read all the data. Call init_process_group first, or pass distributed=False."
            )
        return group_exists()

    def _configure(self, settings: Settings) -> None:
        if self._has_ranks():
            super()._configure(settings)
        else:
            settings.uneven = "keep"  # or the loader would warn of ranks that it was told to ignore

    def initialize(self, datapipe: DataPipe) -> DataPipe:
        for pipe in () if self._has_ranks() else walk(datapipe):
            if isinstance(pipe, Sampled):
                pipe.check_without_ranks()
        self._distributed = self._has_ranks()
        return (DistributedReadingService if self._distributed else BuiltInService).initialize(self, datapipe)

    def initialize_iteration(
        self, seed_generator: SeedGenerator, iter_reset_fn: GraphFn | None = None
    ) -> GraphFn | None:
        if self._distributed:
            return super().initialize_iteration(seed_generator, iter_reset_fn)
        return iter_reset_fn
