"""Digests of a dataset that is read by index, for which no sample is loaded."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from dataloader2._core.objects import is_table, reachable
from dataloader2._state.digest import Digest, row_of

# A column identifies the samples if so many of its entries are all different.
_DISTINCT = 128
_COMPARED = 8  # entries of an array of features
_BOUND = re.compile(r"\.(\w+_)?(rank|shard|shard_id|start|offset)$")


def digest_of_dataset(data: Any) -> Digest:
    """Its length, and entries of each list that names every sample, or else of each array of features."""
    length = len(data)
    ids: dict[str, list[Any]] = {}
    features: dict[str, list[Any]] = {}
    for path, column in _columns(data, length):
        of_ids = getattr(column, "ndim", 1) == 1 or is_table(column)
        entries = [row_of(entry) for entry in _entries(column, _DISTINCT if of_ids else _COMPARED)]
        for name in entries[0]:
            values = [entry.get(name) for entry in entries]
            if len(set(values)) < len(values):
                continue
            if of_ids and all(type(value) in (int, str) for value in values):
                ids[f"{path}{name}"] = values
            elif not isinstance(column, list | tuple):  # whose entries may be a cache's
                features[f"{path}{name}"] = [(str(value),) for value in values]
    # All columns are one field, so that one that agrees does not excuse another.
    columns = ids or features
    name = " or ".join(columns).replace("<", "[").replace(">", "]")
    name = name if len(name) < 60 else f"{name[:40]}... {zlib.crc32(name.encode()):x}"
    rows = [{name: value} for values in columns.values() for value in values]
    # Toy features are often drawn anew in each process, which harms nothing.
    return Digest.of(rows, length, noisy=not ids)


def digest_of_bounds(data: Any) -> Digest | None:
    """The numbers by which a dataset may pick one rank's part of the data."""
    numbers = ((path[path.find(".") :], value) for path, value in reachable(data) if type(value) is int)
    found = {path: (value,) for path, value in numbers if _BOUND.search(path)}
    return Digest.of([found], noisy=True) if found else None


def _columns(data: Any, length: int) -> Iterator[tuple[str, Any]]:
    lengths = {length}
    for path, value in reachable(data):
        if isinstance(value, Subset):  # of a larger dataset, or one part of several
            lengths.add(len(value.indices))
        plain = type(value) in (list, tuple, range) or is_table(value)
        if type(value) is np.ndarray or (type(value) is torch.Tensor and not value.is_nested):
            plain = value.ndim > 0 and getattr(value, "layout", torch.strided) is torch.strided
        if plain and len(value) > 1 and len(value) in lengths:
            yield path.removeprefix(type(data).__name__), value


def _entries(column: Any, count: int) -> list[Any]:
    step = 1 + len(column) // count
    if is_table(column):
        return [tuple(row) if column.ndim > 1 else row for row in column.iloc[::step].to_numpy().tolist()]
    return [column[place] for place in range(0, len(column), step)]
