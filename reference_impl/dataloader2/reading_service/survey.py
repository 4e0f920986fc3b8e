"""What a loader can know of its reading service without initialising it."""

from __future__ import annotations

from typing import Any

from dataloader2.reading_service.built_in import BuiltInService
from dataloader2.reading_service.feed import Feed
from dataloader2.reading_service.interface import CheckpointableReadingServiceInterface
from dataloader2.reading_service.sequential import members
from dataloader2.running.settings import Settings


class Survey:
    def __init__(self, service: Any) -> None:
        self._members = members(service)
        # A subclass of the user's may do anything to the graph.
        self.all_built_in = all(type(each).__module__.startswith("dataloader2.") for each in self._members)
        # A service that checkpoints itself restores the position too, so the loader must not skip as well.
        self.keeps_position = any(isinstance(m, CheckpointableReadingServiceInterface) for m in self._members)

    def settings(self, running: Feed | None) -> Settings:
        """RuntimeError if they depend on a process group that does not exist yet."""
        if running is not None and self.all_built_in:
            return running.settings
        settings = Settings()
        for member in self._members:
            if isinstance(member, BuiltInService):
                member._configure(settings)
        return settings
