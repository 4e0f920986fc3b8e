"""What a loader can know of its reading service without initialising it."""

from __future__ import annotations

from typing import Any

from dataloader2._plan.settings import Settings
from dataloader2.reading_service._base import BuiltInService
from dataloader2.reading_service.interface import CheckpointableReadingServiceInterface
from dataloader2.reading_service.sequential import SequentialReadingService

_GRAPH_HOOKS = {"initialize", "initialize_iteration", "restore"}


class Capabilities:
    def __init__(self, service: Any) -> None:
        every = _flattened(service)
        self._members = [each for each in every if not isinstance(each, SequentialReadingService)]
        # Whether the settings say all that happens to the graph, so that `len` and seeking can rely on them.
        self.plannable = all(map(_is_plannable, every))
        # A service that checkpoints itself restores the position too, so the loader must not skip as well.
        self.keeps_position = any(isinstance(m, CheckpointableReadingServiceInterface) for m in self._members)

    def settings(self) -> Settings:
        """RuntimeError if they depend on a process group that does not exist yet."""
        settings = Settings()
        for member in self._members:
            if isinstance(member, BuiltInService):
                member._configure(settings)
        return settings


def _flattened(service: Any) -> list[Any]:
    inner = service.reading_services if isinstance(service, SequentialReadingService) else ()
    return [service, *(member for each in inner for member in _flattened(each))]


def _is_plannable(service: Any) -> bool:
    """A subclass inherits the declaration unless it overrides a hook, which may do anything to the graph."""
    for kind in type(service).__mro__:
        if "_plannable" in vars(kind) or _GRAPH_HOOKS & vars(kind).keys():
            return bool(vars(kind).get("_plannable"))
    return False
