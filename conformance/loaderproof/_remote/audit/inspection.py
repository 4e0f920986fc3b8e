"""What a loader shows of itself: its sampler, its workers, and where it has a `set_epoch`."""

import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

from loaderproof._history.traits import Order, Traits

_LINKS: tuple[str, ...] = (
    "base_dataloader",
    "dataloader",
    "loader",
    "sampler",
    "batch_sampler",
    "dataset",
    "reading_service",
)
_LINKS += ("_sampler",)  # in the sampler that Lightning puts around the user's
_LISTS = ("datasets", "reading_services")
_MOST_PARTS = 64
_PLAIN_DESCRIPTORS = (
    types.FunctionType,
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    staticmethod,
    classmethod,
)
# Their classes have a `set_epoch` whether or not they shuffle.
_LIBRARIES = ("accelerate", "datasets", "lightning", "litdata", "pytorch_lightning", "torch", "torchdata")


def attribute(owner: object, name: str) -> Any:
    try:
        return None if _runs_dataset_code(owner, name) else getattr(owner, name, None)
    except Exception:  # a property may refuse in any way
        return None


def _runs_dataset_code(owner: object, name: str) -> bool:
    """A dataset may open its file on first use. If we caused that, its workers would share the handle."""
    kind = type(owner)
    if not hasattr(kind, "__getitem__"):  # which an IterableDataset inherits too
        return False
    found = inspect.getattr_static(owner, name, owner)
    if found is owner:
        code = getattr(kind, "__getattr__", None)
    elif hasattr(type(found), "__get__") and not isinstance(found, _PLAIN_DESCRIPTORS):
        code = getattr(found, "fget", None) or getattr(found, "func", type(found))
    else:
        return False
    return code is not None and _package(code) not in (*_LIBRARIES, "dataloader2", "pandas", "pyarrow")


def length(owner: Any) -> int | None:
    try:
        return len(owner)
    except Exception:
        return None


def library_length(loader: Any) -> int | None:
    """The `len` of a map-style loader, if that runs none of the user's code but the dataset's `__len__`."""
    inner = torch_loader(loader)
    if inner is None or isinstance(inner.dataset, sys.modules["torch.utils.data"].IterableDataset):
        return length(loader) if is_dataloader2(loader) else None
    asked = (part for part in parts(loader).values() if part is not inner.dataset)
    known = (*_LIBRARIES, "None", "transformers")  # a built-in `__len__` has no module
    return (
        length(loader)
        if all(_package(attribute(type(part), "__len__")) in known or _is_data(part) for part in asked)
        else None
    )


def _is_data(part: object) -> bool:
    return hasattr(type(part), "__getitem__") and not hasattr(type(part), "__iter__")


def chosen_indices(loader: object) -> Any:
    """The indices that the loader's sampler was given, or is itself; or None."""
    for path, part in parts(loader).items():
        if path.endswith((".sampler", "._sampler")):
            chosen = part.indices if type(part).__name__ == "SubsetRandomSampler" else part
            if isinstance(chosen, list | tuple | range) or hasattr(chosen, "ndim"):
                return chosen if len(chosen) and hasattr(chosen[0], "__index__") else None
    return None


def parts(loader: object) -> dict[str, Any]:
    """The loader and what it is made of, outermost first, by paths such as `loader.sampler`."""
    found = [("loader", loader)]
    for path, part in found:
        linked = [(f"{path}.{name}", attribute(part, name)) for name in _LINKS]
        for name in _LISTS:
            if isinstance(members := attribute(part, name), list | tuple):
                linked += [(f"{path}.{name}[{at}]", each) for at, each in enumerate(members[:_MOST_PARTS])]
        if part is loader and isinstance(held := attribute(part, "__dict__"), dict):
            # A wrapper, such as a prefetcher, may keep its DataLoader under any name.
            linked += [(f"{path}.{name}", each) for name, each in held.items() if _is_torch_loader(each)]
        for name, other in linked:
            if other is not None and len(found) < _MOST_PARTS and all(other is not p for _, p in found):
                found.append((name, other))
    return dict(found)


def epoch_setters(loader: object) -> dict[str, Any]:
    return {path: part for path, part in parts(loader).items() if callable(attribute(part, "set_epoch"))}


def epoch_label(loader: object) -> int | None:
    """The epoch that the loader was last told, if it shows it."""
    labels = (attribute(part, "epoch") for part in epoch_setters(loader).values())
    return next((label for label in labels if type(label) is int), None)


def torch_loader(loader: object) -> Any:
    """The torch DataLoader that `loader` is, or that Accelerate has wrapped in it; or None."""
    return next(filter(_is_torch_loader, (loader, attribute(loader, "base_dataloader"))), None)


def has_own_iterator(loader: Any) -> bool:
    """Of a subclass of torch's DataLoader that another library than torchdata runs in its own way."""
    return _package(type(loader).__iter__) == "dataloader2"


def _is_torch_loader(loader: object) -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and issubclass(type(loader), data.DataLoader)


def is_dataloader2(loader: object) -> bool:
    return any(kind.__name__ == "DataLoader2" for kind in type(loader).__mro__)


def traits_of(loader: object) -> Traits:
    members, setters = list(parts(loader).values()), epoch_setters(loader)
    workers = (attribute(member, "num_workers") for member in members)
    facts: dict[str, Any] = {
        "workers": next((count for count in workers if type(count) is int), None),
        "order": _order(members),
        "set_epoch": tuple(setters),
        "own_set_epoch": any(_package(part.set_epoch) not in _LIBRARIES for part in setters.values()),
        "dataloader2": is_dataloader2(loader),
        "pads_batches": any(map(_pads_batches, members)),
        "marks_padding": any(map(_pads_batches, members)),
        "own_sampler": any(
            _package(type(part)) not in (*_LIBRARIES, "builtins", "transformers")
            for path, part in parts(loader).items()
            if path.endswith("sampler")
        ),
        "stateful": any(callable(attribute(member, "load_state_dict")) for member in members),
        "once": isinstance(loader, Iterator),
        "replacement": any(map(_replaces, members)),
        "chosen": chosen_indices(loader) is not None,
    }
    if (inner := torch_loader(loader)) is not None:
        data = sys.modules["torch.utils.data"]
        indexed = not isinstance(inner.dataset, data.IterableDataset)
        # A batch sampler may wrap another, as the one does with which Accelerate skips batches.
        samplers = (part for path, part in parts(inner).items() if path.endswith(".batch_sampler"))
        size = inner.batch_size or next(
            filter(None, (attribute(each, "batch_size") for each in samplers)), None
        )
        batched = inner.batch_sampler is not None
        facts |= {"torch": True, "indexed": indexed, "size": length(inner.dataset) if indexed else None}
        facts |= {"collated": batched and inner.collate_fn is data.default_collate}
        if batched:
            facts |= {"batched": True, "batch_size": size if type(size) is int else None}
        elif indexed and _package(type(inner.sampler)) == "torch":
            facts["batched"] = isinstance(inner.sampler, data.BatchSampler)
        # Its items may be ready-made batches, of which a sampler repeats whole ones.
        facts["pads_batches"] |= indexed and not batched
    return Traits(**facts)


def _pads_batches(member: object) -> bool:
    uneven = attribute(member, "uneven")  # of a distributed reading service
    return _package(type(member)) == "accelerate" or (isinstance(uneven, str) and uneven == "pad")


def _replaces(member: Any) -> bool:
    names = {kind.__name__ for kind in type(member).__mro__}
    if "RandomSampler" in names:
        # A subclass that draws in its own way may use this for the size of its shard.
        asked = attribute(member, "_num_samples") if _draws_as_torch(member) else None
        return attribute(member, "replacement") is True or asked not in (
            None,
            length(attribute(member, "data_source")),
        )
    return "WeightedRandomSampler" in names


def _draws_as_torch(sampler: Any) -> bool:
    return _package(type(sampler).__iter__) == "torch"


def _package(defined: object) -> str:
    return str(attribute(defined, "__module__")).partition(".")[0]


def _order(members: list[Any]) -> Order:
    kinds = [({kind.__name__ for kind in type(member).__mro__}, member) for member in members]
    samplers = [member for names, member in kinds if "DistributedSampler" in names]
    random = {"RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler"}
    # A subclass of DistributedSampler may keep its default of `shuffle=True` and never use it.
    torchs = [sampler for sampler in samplers if _draws_as_torch(sampler)]
    randoms = [member for names, member in kinds if names & random]
    if any(map(_draws_as_torch, randoms)) or any(sampler.shuffle for sampler in torchs):
        return "shuffled"
    flags = [attribute(member, "shuffle") for member in members if all(member is not s for s in samplers)]
    if randoms or any(flag is True for flag in flags):
        return "flagged"
    # A loader that was given a batch sampler holds an idle SequentialSampler beside it.
    used = [attribute(attribute(member, "batch_sampler"), "sampler") for member in members]
    used += [attribute(member, "sampler") for member in members if attribute(member, "batch_sampler") is None]
    in_turn = any(type(sampler).__name__ == "SequentialSampler" for sampler in used)
    return "sequential" if torchs or in_turn or any(flag is False for flag in flags) else "unknown"
