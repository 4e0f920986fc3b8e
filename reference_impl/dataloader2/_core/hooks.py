"""The functions that a user has a worker call on its graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dataloader2._core.torch_imports import IterDataPipe, MapDataPipe
from dataloader2.random import SeedGenerator


@dataclass(frozen=True)
class WorkerInfo:
    num_workers: int
    worker_id: int


InitFn = Callable[[Any, WorkerInfo], Any]
ResetFn = Callable[[Any, WorkerInfo, SeedGenerator], Any]


def apply_callback(callback: Callable[..., Any] | None, datapipe: Any, *args: Any) -> Any:
    if callback is None:
        return datapipe
    result = callback(datapipe, *args)
    if not isinstance(result, IterDataPipe | MapDataPipe):
        name = getattr(callback, "__name__", type(callback).__name__)
        raise AssertionError(f"{name} must return a DataPipe, but returned {type(result).__name__}.")
    return result
