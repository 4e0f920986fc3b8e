"""Several reading services as one."""

from __future__ import annotations

import base64
import copy
import json
import warnings
from typing import Any

from dataloader2._core.torch_imports import DataPipe
from dataloader2.error import StateError
from dataloader2.random import SeedGenerator
from dataloader2.reading_service._base import BuiltInService
from dataloader2.reading_service.interface import (
    CheckpointableReadingServiceInterface,
    GraphFn,
    ReadingServiceInterface,
)

_VERSION = 1


class SequentialReadingService(CheckpointableReadingServiceInterface):
    """Applies services in order, each to the result of the one before, and finalizes them in reverse."""

    _plannable = True

    def __init__(self, *reading_services: ReadingServiceInterface) -> None:
        self.reading_services = reading_services

    def initialize(self, datapipe: DataPipe) -> DataPipe:
        for service in self.reading_services:
            datapipe = service.initialize(datapipe)
        return datapipe

    def initialize_iteration(
        self, seed_generator: SeedGenerator, iter_reset_fn: GraphFn | None = None
    ) -> GraphFn | None:
        for service in self.reading_services:
            iter_reset_fn = service.initialize_iteration(
                seed_generator=seed_generator, iter_reset_fn=iter_reset_fn
            )
        return iter_reset_fn

    def finalize_iteration(self) -> None:
        for service in reversed(self.reading_services):
            service.finalize_iteration()

    def finalize(self) -> None:
        for service in reversed(self.reading_services):
            service.finalize()

    def checkpoint(self) -> bytes:
        """JSON, with each member's state in base64. Built-in members have none of their own."""
        states = []
        for service in self.reading_services:
            if isinstance(service, CheckpointableReadingServiceInterface):
                states.append(base64.b64encode(service.checkpoint()).decode())
                continue
            if not isinstance(service, BuiltInService):
                warnings.warn(
                    f"{type(service).__name__} is not checkpointable: it saves nothing.", stacklevel=2
                )
            states.append("")
        return json.dumps({"version": _VERSION, "members": states}).encode()

    def restore(self, datapipe: DataPipe, serialized_state: bytes) -> DataPipe:
        try:
            saved = json.loads(serialized_state)
            if saved["version"] != _VERSION:
                raise ValueError(f"it has version {saved['version']!r:.20}, so upgrade dataloader2")
            states = [base64.b64decode(state) for state in saved["members"]]
            members = list(zip(self.reading_services, states, strict=True))
        except (KeyError, TypeError, ValueError) as error:
            raise StateError(
                f"The state does not fit these {len(self.reading_services)} services: {error}."
            ) from error
        for service, state in members:
            if isinstance(service, CheckpointableReadingServiceInterface):
                datapipe = service.restore(datapipe, state)
            else:
                datapipe = service.initialize(datapipe)
        return datapipe

    def _pause(self, pause_fn: GraphFn | None = None) -> Any:
        return self._chain("_pause", pause_fn)

    def _resume(self, resume_fn: GraphFn | None = None) -> Any:
        return self._chain("_resume", resume_fn)

    def _limit(self, num_batches: int | None, limit_fn: Any = None) -> Any:
        return self._chain("_limit", limit_fn, num_batches)

    def _chain(self, hook: str, result: Any, *args: Any) -> Any:
        for service in self.reading_services:
            if hasattr(service, hook):
                result = getattr(service, hook)(*args, result)
        return result


def copy_service(service: Any) -> Any:
    try:
        return copy.deepcopy(service)
    except (TypeError, RuntimeError):  # it holds a lock or a queue, which a copy must share
        twin = copy.copy(service)
        if isinstance(service, SequentialReadingService):
            twin.reading_services = tuple(map(copy_service, service.reading_services))
        return twin
