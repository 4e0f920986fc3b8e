"""Learn which indices each batch of `dataloader2.from_dataset` was made of.

Only its workers know them. So each batch travels with its indices, and the iterator takes them off again. The
graph stays as it is, and with it the loader's states and seeds.
"""

import contextlib
import importlib
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from loaderproof._history.traits import Traits
from loaderproof._remote.audit.inspection import length, traits_of
from loaderproof._remote.audit.watching.patching import around

_INDICES = "_loaderproof_indices"
"""A key beside the batch. Also an attribute of a watched dataset's handle: what it was last asked for."""
_ONE_TO_ONE = ("CollatorIterDataPipe", "MapperIterDataPipe")


@dataclass
class Arguments:
    """What `from_dataset` was given, under the names of a DataLoader's attributes."""

    dataset: Any
    sampler: Any
    shuffle: bool | None
    batch_size: int | None
    batched: bool

    def traits(self, of_loader: Traits) -> Traits:
        seen = traits_of(self)
        facts = {name: getattr(seen, name) for name in ("order", "replacement", "chosen", "own_sampler")}
        facts |= {"size": length(self.dataset), "batch_size": self.batch_size, "batched": self.batched}
        return replace(of_loader, indexed=True, **facts)


def patch() -> None:
    try:
        handle_class = importlib.import_module("dataloader2._frontends.dataset.handle").DatasetHandle
        runner_class = importlib.import_module("dataloader2._runtime.runner").Runner
    except ImportError:  # another release, whose samples are then known as a stream's are
        return

    def note(handle: Any, indices: Any) -> None:
        if _INDICES in vars(handle):
            vars(handle)[_INDICES] = None
            with contextlib.suppress(TypeError):  # a sampler may yield anything
                if isinstance(indices, list | tuple | range) or hasattr(indices, "ndim"):
                    vars(handle)[_INDICES] = list(map(operator.index, indices))

    @around(handle_class, "sample")
    def sample(original: Any, handle: Any, index: Any) -> Any:
        note(handle, index if isinstance(index, list) else [index])
        return original(handle, index)

    @around(handle_class, "samples")
    def samples(original: Any, handle: Any, indices: Any) -> Any:
        note(handle, indices)
        return original(handle, indices)

    @around(runner_class, "_open_sink")
    def open_sink(original: Any, runner: Any, pipe: Any) -> Any:
        batches, handle = original(runner, pipe), _handle(pipe)
        if handle is None or _INDICES not in vars(handle):
            return batches
        return ({_INDICES: vars(handle)[_INDICES], "batch": batch} for batch in batches)


def follow(loader: Any) -> Arguments | None:
    """Call it before the loader's first iteration. None unless `from_dataset` built it on a map-style one."""
    pipes = list(_chain(vars(loader).get("datapipe")))
    handle = next(filter(None, map(_handle, pipes[:2])), None)
    if handle is None or handle.dataset is not vars(loader).get("dataset"):
        return None
    vars(handle)[_INDICES] = None
    members = {name: value for pipe in pipes for name, value in vars(pipe).items()}
    source = vars(pipes[-1])
    sampler = source["_holder"].dataset if "_holder" in source else None
    batched = members["fn"].__name__ == "samples"
    return Arguments(handle.dataset, sampler, source.get("_enabled"), members.get("batch_size"), batched)


def split(item: Any) -> tuple[Any, list[int] | None]:
    """The batch, and its indices."""
    return (item["batch"], item[_INDICES]) if type(item) is dict and _INDICES in item else (item, None)


def _chain(pipe: Any) -> Iterator[Any]:
    while hasattr(pipe, "__dict__"):
        yield pipe
        pipe = vars(pipe).get("datapipe", vars(pipe).get("source_datapipe"))


def _handle(sink: Any) -> Any:
    """That of the dataset, if each batch of `sink` is made of what the handle was last asked for."""
    for pipe in _chain(sink):
        if type(pipe).__name__ not in _ONE_TO_ONE:
            break
        if type(owner := getattr(pipe.fn, "__self__", None)).__name__ == "DatasetHandle":
            return owner
    return None
