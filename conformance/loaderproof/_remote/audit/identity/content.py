"""Split a batch into its samples' content.

Where the split is wrong, the content depends on who shares a batch. It then differs from that of the run on
one rank, and the checkers say that they cannot tell the samples apart.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from loaderproof._history.traits import Traits
from loaderproof._remote.audit.identity.values import (
    MOST_DEPTH,
    as_bytes,
    digest,
    fields_of,
    is_scalar,
    plain,
)

Path = tuple[str, ...]
Columns = dict[Path, list[bytes]]

_MASK = "attention_mask"
_IGNORED_LABEL = -100
_MOST_UNNAMED_COLUMNS = 3
_MOST_FIELDS = 32


class Splitter:
    """For one loader. What is ambiguous is settled on its first batch, which is seldom short."""

    def __init__(self, traits: Traits) -> None:
        self.traits = traits
        self._holds_rows: dict[Path, bool] = {}
        self._axes: dict[Path, int] = {}

    def digests(self, batch: Any) -> list[int]:
        return [digest(b"\x1f".join(sample)) for sample in zip(*self.columns(batch).values(), strict=True)]

    def columns(self, batch: Any) -> Columns:
        """For each field, the bytes that each sample has in it."""
        found = None if self.traits.batched is False else self._aligned(dict(self._leaves(batch, ())))
        if found is None:
            found = dict(_transposed([batch], ()))
        masks = {path[:-1]: column for path, column in found.items() if path[-1:] == (_MASK,)}
        return {path: _encoded(found[path], masks.get(path[:-1]), path) for path in sorted(found)}

    def holds_rows(self, node: Sequence[Any], path: Path) -> bool:
        """Whether a list has a member for each sample, and not one for each field."""
        if not node:
            return True
        if path not in self._holds_rows:
            self._holds_rows[path] = self._guess_rows(node, path)
        return self._holds_rows[path]

    def _guess_rows(self, node: Sequence[Any], path: Path) -> bool:
        members, size = [plain(member) for member in node], self.traits.batch_size
        if self.traits.batched is False or _mixed(members):
            return False
        if all(map(is_scalar, members)):
            return bool(path or self.traits.batched) or isinstance(node, list)
        if self.traits.collated:
            return False
        widths = {_width(member) for member in members}
        if len(widths) > 1 or None in widths:
            return True
        if size is not None and (len(node) == size) != (size in widths):
            return len(node) == size
        if path:
            return True
        if isinstance(members[0], list | tuple):
            inner = [[plain(value) for value in member] for member in members]
            if any(map(_mixed, inner)) or _mixed([member[0] for member in inner if member]):
                return any(map(_mixed, inner))
        if not isinstance(node, list) or len(node) > _MOST_UNNAMED_COLUMNS:
            return isinstance(node, list)
        # A short list is more often a pair or a triple of fields than a batch of so few.
        if (fields := fields_of(members[0])) is not None:
            return all(getattr(value, "ndim", 0) < 2 for value in fields.values())
        return not isinstance(members[0], np.ndarray) and len(members[0]) <= len(node)

    def _leaves(self, node: Any, path: Path) -> Iterator[tuple[Path, Any]]:
        if len(path) == MOST_DEPTH:
            raise ValueError(f"it is nested deeper than {MOST_DEPTH} levels")
        node = plain(node)
        node = list(node) if isinstance(node, range) else node
        if (fields := fields_of(node)) is not None:
            for name, member in fields.items():
                yield from self._leaves(member, (*path, str(name)))
        elif not isinstance(node, list | tuple):
            if node is not None:
                yield path, node
        elif self.holds_rows(node, path):
            yield from _transposed(list(node), path)
        else:
            for at, member in enumerate(node):
                yield from self._leaves(member, (*path, str(at)))

    def _aligned(self, leaves: dict[Path, Any]) -> dict[Path, Any] | None:
        """The leaves with the samples along their first axis, or None if they are no batch."""
        sized: dict[Path, Any] = {
            p: v for p, v in leaves.items() if isinstance(v, list | np.ndarray) and not is_scalar(v)
        }
        if not sized or (len(sized) < len(leaves) and not self.traits.batched):
            return None
        size = self.traits.batch_size
        for path, leaf in sized.items():
            if path not in self._axes:
                shape = list(getattr(leaf, "shape", ()))
                time_first = len(shape) > 1 and shape[0] != size == shape[1] and not self.traits.collated
                self._axes[path] = int(time_first)
            if self._axes[path] and getattr(leaf, "ndim", 0) > 1:
                sized[path] = leaf.swapaxes(0, 1)
        return sized if len({len(leaf) for leaf in sized.values()}) == 1 else None


def field_marks(columns: Columns) -> dict[str, list[tuple[int, int]]]:
    """The size of each sample's fields, and a digest. A small one stays as it is, so that a counter shows."""
    return {
        ".".join(path): [
            (len(data), int.from_bytes(data, "little") if len(data) <= 8 else digest(data)) for data in column
        ]
        for path, column in islice(columns.items(), _MOST_FIELDS)
    }


def _mixed(members: Sequence[Any]) -> bool:
    kinds = {(m.dtype, m.ndim) if isinstance(m, np.ndarray) else type(m) for m in members if m is not None}
    return len(kinds) > 1


def _width(member: Any) -> int | None:
    """The number of samples that `member` would hold if it were a field, or a group of them."""
    if (fields := fields_of(member)) is not None:
        values = [plain(value) for value in fields.values()]
        widths = {len(v) if isinstance(v, np.ndarray | list) and not is_scalar(v) else None for v in values}
        return widths.pop() if len(widths) == 1 else None
    return len(member) if isinstance(member, np.ndarray | list | tuple) and not is_scalar(member) else None


def _transposed(rows: list[Any], path: Path) -> Iterator[tuple[Path, list[Any]]]:
    """A list of samples as one list for each of their fields."""
    tables = [] if not rows or is_scalar(rows[0]) else [_record(plain(row)) for row in rows]
    if len(path) < MOST_DEPTH and tables and all(t and t.keys() == tables[0].keys() for t in tables):
        for name in tables[0]:
            yield from _transposed([table[name] for table in tables], (*path, str(name)))
    else:
        yield path, rows


def _record(row: Any) -> Any:
    if (fields := fields_of(row)) is None and isinstance(row, list | tuple) and len(row) <= MOST_DEPTH:
        return dict(enumerate(row)) if _mixed([plain(value) for value in row]) else None
    return fields


def _encoded(column: Any, masks: Any, path: Path) -> list[bytes]:
    if masks is not None:
        labels = path[-1] == "labels"
        return [as_bytes(_unmasked(row, mask, labels)) for row, mask in zip(column, masks, strict=True)]
    if isinstance(column, np.ndarray) and column.size:
        data = column.tobytes()
        width = len(data) // len(column)
        return [data[start : start + width] for start in range(0, len(data), width)]
    return [as_bytes(row) for row in column]


def _unmasked(row: Any, mask: Any, labels: bool) -> Any:
    row, kept = plain(row), np.asarray(plain(mask), dtype=bool)
    if is_scalar(row) or not isinstance(row, np.ndarray | list | tuple):
        return row
    if kept.ndim == 1 and len(row) == len(kept):
        row = row[kept] if isinstance(row, np.ndarray) else [v for v, k in zip(row, kept, strict=True) if k]
    # The labels of a decoder are padded to a length of their own.
    return row[row != _IGNORED_LABEL] if labels and isinstance(row, np.ndarray) else row
