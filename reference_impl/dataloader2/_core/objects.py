"""Looking into the user's datasets and transforms, as far as is cheap and runs none of their code."""

from __future__ import annotations

import functools
import gc
import itertools
import random
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from dataloader2._core import rng
from dataloader2._core.graph import GENERATORS, is_pipe

_OBJECTS = 2000
_DEPTH = 8
_MEMBERS = 32
# Of a longer container or a larger array, a snapshot takes an even sample.
_IDENTITIES = 100_000
_ROWS = 10_000
_TABLE_ROWS = 1000
_ARRAY_BYTES = 1 << 20
_SCALARS = (type(None), bool, int, float, str, bytes, range, slice, np.generic)
# These change by themselves, and say nothing of the data.
_OPAQUE_MODULES = ("logging", "threading", "multiprocessing", "queue", "concurrent", "asyncio", "fsspec")


def reachable(root: Any) -> Iterator[tuple[str, Any]]:
    """The root and what it holds, nearest first and each with its path. Other pipes are left out."""
    queue, seen = deque([(type(root).__name__, root, 0)]), {id(root)}
    for _ in range(_OBJECTS):
        if not queue:
            return
        path, value, depth = queue.popleft()
        yield path, value
        for step, member in _members(value) if depth < _DEPTH else ():
            if isinstance(member, _SCALARS) or not (id(member) in seen or is_pipe(member)):
                seen.add(id(member))
                queue.append((path + step, member, depth + 1))


def _members(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, (*_SCALARS, *GENERATORS, type, ModuleType, np.ndarray, torch.Tensor)) or is_table(
        value
    ):
        return []
    if isinstance(value, dict):
        return [(f"[{key!r:.20}]", member) for key, member in itertools.islice(dict.items(value), _MEMBERS)]
    if type(value) in (list, tuple, set, frozenset, deque) or isinstance(value, tuple):
        return [(f"[{n}]", member) for n, member in enumerate(itertools.islice(value, _MEMBERS))]
    if isinstance(value, MethodType):
        return [("", value.__self__)]
    if isinstance(value, functools.partial):
        return [("", value.func), (".args", value.args), (".keywords", value.keywords)]
    if isinstance(value, FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        return [(f".{name}", _contents(cell)) for name, cell in cells] + [("", value.__defaults__)]
    if type(value).__module__.partition(".")[0] in _OPAQUE_MODULES:
        return []
    return [(f".{name}", member) for name, member in list(attributes_of(value).items())]


def attributes_of(value: Any) -> dict[str, Any]:
    try:
        attributes: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        slots = getattr(type(value), "__slots__", ())
        attributes = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return attributes


def is_table(value: Any) -> bool:
    """Whether it is a DataFrame or a Series, which hide their arrays."""
    return type(value).__module__.startswith("pandas") and hasattr(value, "iloc")


def uses_own_generator(items: Iterator[Any]) -> bool:
    """Whether the user's code behind a running iterator holds a generator that the loader does not seed."""
    queue: deque[Any] = deque([items])
    seen: set[int] = set()
    while queue and len(seen) < _OBJECTS:
        if id(value := queue.popleft()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Iterator | functools.partial | CellType) or type(value) is tuple:
            queue.extend(gc.get_referents(value)[:_MEMBERS])
        elif not _is_library(value):
            found = (each for _, each in reachable(value) if isinstance(each, GENERATORS))
            if not all(map(rng.is_global, found)):
                return True
    return False


def _is_library(value: Any) -> bool:
    owner = value.__self__ if isinstance(value, MethodType) else value
    module = owner.__module__ if isinstance(owner, FunctionType) else type(owner).__module__
    return str(module).startswith(("dataloader2.", "torch.utils.data.datapipes."))


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def snapshot(root: Any, *, identities: bool = True) -> list[Any]:
    """A value that changes when the object does. Without `identities` it is the same in every process."""
    return [(path, _token(value, identities)) for path, value in reachable(root)]


def _token(value: Any, identities: bool) -> Any:
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, GENERATORS):
        return None if rng.is_global(value) else generator_state(value)
    if isinstance(value, torch.Tensor):
        return _of_tensor(value, identities)
    if isinstance(value, np.ndarray):
        if isinstance(value, np.memmap) or not value.size or (value.dtype.hasobject and not identities):
            return id(value) * identities, value.shape
        return value.shape, zlib.crc32(value.flat[:: _stride(value.nbytes)].tobytes())
    if is_table(value):
        rows = value.iloc[:: 1 + len(value) // _TABLE_ROWS].to_numpy().tolist()
        return value.shape, zlib.crc32(ascii(rows).encode())
    if type(value) in (list, dict, set, deque) and identities:
        members = value.values() if isinstance(value, dict) else value
        rows = itertools.islice(members, 0, None, 1 + len(value) // _ROWS)
        cells = (row.values() if type(row) is dict else row for row in rows if type(row) in (dict, list))
        inner = itertools.chain.from_iterable(itertools.islice(row, _MEMBERS) for row in cells)
        outer = itertools.islice(members, 0, None, 1 + len(value) // _IDENTITIES)
        return len(value), hash(tuple(map(id, itertools.chain(outer, inner))))
    if isinstance(value, list | tuple | dict):
        return len(value)
    return (id(value) if identities else 0), type(value).__name__


def _stride(nbytes: int) -> int:
    return 1 + nbytes // _ARRAY_BYTES * 64


def _of_tensor(tensor: torch.Tensor, identities: bool) -> Any:
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    if not plain or tensor.is_nested or tensor.is_quantized or not tensor.is_cpu or tensor.is_shared():
        return id(tensor) * identities  # workers see what is written to a shared one
    token = tensor.data_ptr() * identities, tensor.shape, 0 if tensor.is_inference() else tensor._version
    if not tensor.is_contiguous() or not 0 < tensor.nbytes <= _ARRAY_BYTES << 6:
        return token
    # A write through NumPy does not count as a version.
    sample = tensor.detach().view(-1)[:: _stride(tensor.nbytes)].clone()
    return token, zlib.crc32(sample.view(torch.uint8).numpy().tobytes())


def generator_state(generator: Any) -> tuple[int, int]:
    """Checksums of the sequence that a generator is in, and of its place in that sequence."""
    if isinstance(generator, torch.Generator):
        return generator.initial_seed(), zlib.crc32(generator.get_state().numpy().tobytes())
    if isinstance(generator, random.SystemRandom):
        return 0, 0
    if isinstance(generator, random.Random):
        *words, place = generator.getstate()[1]
        return hash(tuple(words)), hash((place, words[0]))
    legacy = isinstance(generator, np.random.RandomState)
    state = (generator.get_state(legacy=False) if legacy else generator.bit_generator.state)["state"]
    sums = {
        name: zlib.crc32(np.asarray(part).tobytes() if np.ndim(part) else b"%d" % part)
        for name, part in state.items()
    }
    whole = hash(tuple(sums.values()))
    return sums.get("key", sums.get("inc", whole)), whole


def iterates_by_index(kind: type) -> bool:
    # A class with an `__iter__` of its own may give anything, as a dict gives its keys.
    if kind in (list, tuple, range, np.ndarray, np.memmap, torch.Tensor):
        return True
    by_index = getattr(kind, "__iter__", None) in (None, Sequence.__iter__)
    return by_index and hasattr(kind, "__getitem__") and hasattr(kind, "__len__")
