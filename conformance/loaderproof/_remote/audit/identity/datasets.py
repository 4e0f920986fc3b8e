"""Which underlying samples a map-style dataset's indices stand for. No sample is ever loaded to find out."""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from loaderproof._history.epochs import Keys
from loaderproof._history.traits import DatasetInfo, Source, catalog_name
from loaderproof._remote.audit.identity.states import state_digest
from loaderproof._remote.audit.identity.values import as_bytes, digest, fields_of, is_scalar, plain
from loaderproof._remote.audit.inspection import attribute, length

_PROBES = 32
_MOST_DEPTH = 8
_MOST_ATTRIBUTES = 64
# A catalog of this size takes about a second to make.
_MOST_CATALOG_VALUES = 400_000
_MOST_CATALOG_BYTES = 64 * 2**20

_catalogs: dict[tuple[Path, int], int] = {}


@dataclass(frozen=True)
class IndexSpace:
    info: DatasetInfo
    table: Keys | None
    """For each index, that in the underlying datasets laid end to end; None if the same."""


def index_space(dataset: Any, folder: Path | None) -> IndexSpace:
    """Follows `Subset`, `ConcatDataset` and their like. Catalogs go into `folder`, if there is one."""
    bases: list[Any] = []
    table = _follow(dataset, bases, 0)
    sources = tuple(_source(base, folder) for base in bases)
    members = order = None
    if table is not None:
        members, order = digest(np.sort(table).tobytes()), digest(table.tobytes())
    return IndexSpace(DatasetInfo(sources=sources, members=members, order=order), table)


def _follow(dataset: Any, bases: list[Any], depth: int) -> Keys | None:
    """`bases` gets the underlying datasets."""
    size, held = len(dataset), getattr(dataset, "__dict__", {})
    if depth < _MOST_DEPTH:
        inner = [value for value in held.values() if _is_dataset(value)]
        parts = held.get("datasets")
        if _is_arrow(held.get("_data")):  # of Hugging Face's datasets
            bases.append(held["_data"])
            picks = held.get("_indices")
            return None if picks is None else np.asarray(picks.column(0), np.int64)
        if isinstance(parts, list | tuple) and sum(length(part) or 0 for part in parts) == size > 0:
            return _concatenated(parts, bases, depth)
        if (picks := _integers(held.get("indices"), size)) is not None and size:
            whole = held.get("dataset", inner[0] if len(inner) == 1 else None)
            if picks.max() < (total := length(whole) or 0):
                below = _follow(whole, bases, depth + 1)
                return picks % total if below is None else below[picks]
        if len(inner) == 1 and length(inner[0]) == size:  # a wrapper that adds a transform
            return _follow(inner[0], bases, depth + 1)
    bases.append(dataset)
    return None


def _concatenated(parts: Sequence[Any], bases: list[Any], depth: int) -> Keys | None:
    tables, offset = [], 0
    for part in parts:
        known = len(bases)
        tables.append((offset, _follow(part, bases, depth + 1)))
        offset += sum(map(len, bases[known:]))
    if all(table is None for _, table in tables):
        return None
    whole = zip(tables, parts, strict=True)
    return np.concatenate([at + (np.arange(len(part)) if own is None else own) for (at, own), part in whole])


def _is_dataset(value: object) -> bool:
    data = sys.modules["torch.utils.data"]
    if isinstance(value, data.Dataset):
        return not isinstance(value, data.IterableDataset) and hasattr(value, "__len__")
    return _is_arrow(getattr(value, "__dict__", {}).get("_data"))


def _is_arrow(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in ("datasets", "pyarrow") and hasattr(value, "num_rows")


def _integers(value: Any, size: int) -> Keys | None:
    if value is None or length(value) != size:
        return None
    with contextlib.suppress(Exception):
        array = np.asarray(plain(value))
        return array.astype(np.int64) if array.ndim == 1 and array.dtype.kind in "iu" else None
    return None


def _source(base: Any, folder: Path | None) -> Source:
    size, kind = len(base), type(base).__name__
    facts: dict[str, Any] = {"kind": kind, "size": size}
    columns = list(_columns(base, size, 0)) if size else []
    with contextlib.suppress(Exception):  # the samples may be of any class
        if columns:
            places = np.unique(np.linspace(0, size - 1, _PROBES).astype(int)).tolist()
            probes = [[_row(column, at) for column in columns] for at in places]
            contents, names = [as_bytes(probe) for probe in probes], [list(_names(p, 0)) for p in probes]
            if len(set(contents)) == len(places):  # labels alone do not tell samples apart
                if len(set(map(as_bytes, names))) == len(places):
                    facts["names"] = digest(as_bytes([size, names]))
                context = _context(base, probes[0], size)
                whole = digest(as_bytes([size, contents, *context]))
                values = size * (len(columns) + max(map(len, names)))
                small = values <= _MOST_CATALOG_VALUES and size * len(contents[0]) <= _MOST_CATALOG_BYTES
                if folder is not None and small:
                    if (folder, whole) not in _catalogs:
                        _catalogs[folder, whole] = _write_catalog(columns, context, size, folder)
                    facts["catalog"] = _catalogs[folder, whole]
                return Source(digest=whole, stored=True, **facts)
    settings = {name: value for name, value in getattr(base, "__dict__", {}).items() if name != "epoch"}
    return Source(digest=state_digest([kind, size, settings]), **facts)


def _context(base: Any, row: list[Any], size: int) -> list[Any]:
    """What a row refers to, if it is only a name within a folder or an offset into an array."""
    held, names = list(getattr(base, "__dict__", {}).values())[:_MOST_ATTRIBUTES], list(_names(row, 0))
    relative = [
        name for name in names if isinstance(name, str | PurePath) and name and not os.path.isabs(name)
    ]
    folders = [each for each in held if isinstance(each, str | PurePath) and os.path.isdir(each)]
    roots = [each for each in folders if any(os.path.isfile(os.path.join(each, name)) for name in relative)]
    if roots or len(names) != len(row) or not all(type(name) is int for name in names):
        return [os.path.realpath(root) for root in roots]
    arrays = (each for each in held if isinstance(each, np.ndarray | sys.modules["torch"].Tensor))
    return [state_digest(array) for array in arrays if (length(array) or 0) > size]


def _columns(value: Any, size: int, depth: int) -> Iterator[Any]:
    """The containers in a dataset that have a member for each sample, such as its files and its labels."""
    tensor = sys.modules["torch"].Tensor
    if isinstance(value, list | tuple | range | np.ndarray | tensor) or _is_arrow(value) or _is_frame(value):
        if length(value) == size:
            if not isinstance(value, list) or value[size // 2] is not None:  # not an empty cache
                yield value
        elif isinstance(value, list | tuple) and depth < 2:
            for member in value[:_MOST_ATTRIBUTES]:
                yield from _columns(member, size, depth + 1)
    elif depth < 2 and not (depth and callable(value)):
        members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        for member in itertools.islice(members.values(), _MOST_ATTRIBUTES):
            yield from _columns(member, size, depth + 1)


def _is_frame(value: object) -> bool:
    return type(value).__module__.startswith("pandas") and attribute(value, "iloc") is not None


def _row(column: Any, at: int) -> Any:
    if _is_arrow(column):
        return column.slice(at, 1).to_pydict()
    return column.iloc[at : at + 1].to_numpy().tolist() if _is_frame(column) else column[at]


def _names(value: Any, depth: int) -> Iterator[Any]:
    """The texts and single integers in a sample. Random stand-in data has none that tell samples apart."""
    value = plain(value)
    if isinstance(value, np.ndarray | np.generic):
        if value.ndim == 0 and value.dtype.kind in "iu":
            yield int(value)
    elif isinstance(value, str | bytes | int | PurePath):
        yield value
    elif depth < 4 and not is_scalar(value):
        members = value if (fields := fields_of(value)) is None else list(fields.values())
        if isinstance(members, list | tuple) and len(members) <= _MOST_ATTRIBUTES:
            for member in members:
                yield from _names(member, depth + 1)


def _write_catalog(columns: list[Any], context: list[Any], size: int, folder: Path) -> int:
    """A digest of each sample, by which datasets can be compared. Equal catalogs share one file."""
    rows = zip(*(_all_rows(column, size) for column in columns), strict=True)
    data = np.fromiter((digest(as_bytes([*row, *context])) for row in rows), "<i8", size).tobytes()
    path = folder / catalog_name(number := digest(data))
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{os.urandom(8).hex()}")
        draft.write_bytes(data)
        draft.replace(path)
    return number


def _all_rows(column: Any, size: int) -> Any:
    if _is_arrow(column):
        return zip(*column.to_pydict().values(), strict=True)
    return column.to_numpy().tolist() if _is_frame(column) else plain(column)
