"""Which samples a subclass of DataLoader delivers, given the batches that it took from torch's iterator.

It may hand them on, move them to a device, hold some back, skip, repeat, join, split or filter them.
"""

import contextlib
import itertools
from collections import deque
from collections.abc import Hashable
from typing import Any

import numpy as np

from loaderproof._remote.audit.identity.values import is_scalar, plain
from loaderproof._remote.audit.watching.batches import columns, first_array

Rows = list[list[Hashable]]
"""For each column of a batch, a few values of each row."""

_MOST_AHEAD = 4096
_MOST_PREFETCHED = 8
_MOST_COMPARED = 64
_MOST_COLUMNS = 8
_VALUES = 32


class _Taken:
    def __init__(self, batch: Any, indices: list[Any] | None) -> None:
        self.indices, self.size = indices, _size(batch)
        self._address, self._array, self._batch = id(batch), first_array(batch), batch
        self._had_array = self._array() is not None
        self._rows: Rows | None = None

    def is_handed_on(self, batch: Any, array: Any, size: int) -> bool:
        same = array is not None and self._array() is array if self._had_array else self._address == id(batch)
        return same and size == self.size

    def rows(self) -> Rows:
        """From here on, the batch itself is not kept."""
        if self._rows is None:
            self._rows, self._batch = _rows(self._batch), None
        return self._rows


class Inner:
    """The batches that a loader has taken from the loaders within it, and has not yet delivered."""

    def __init__(self, *, compares: bool = True) -> None:
        """Without `compares`, only `oldest` can be asked."""
        self._compares = compares
        self._taken: deque[_Taken] = deque(maxlen=_MOST_AHEAD if compares else None)
        self._last: _Taken | None = None
        self._fresh = 0
        self._in_turn: bool | None = None
        """Whether the last delivery was the oldest batch, whole. None before the first."""

    def __len__(self) -> int:
        return len(self._taken)

    def add(self, batch: Any, indices: list[Any] | None) -> None:
        if len(self._taken) > 1:
            self._taken[-2].rows()
        self._taken.append(_Taken(batch if self._compares else None, indices))
        self._fresh += 1

    def oldest(self) -> list[Any] | None:
        if not self._taken:
            return None
        self._last, self._in_turn = self._taken.popleft(), True
        return self._last.indices

    def indices_of(self, batch: Any) -> list[Any] | None:
        """None if nothing shows which samples it holds."""
        taken, (fresh, self._fresh) = self._taken, (self._fresh, 0)
        array, size = first_array(batch)(), _size(batch)
        for each in reversed(taken):
            if each.is_handed_on(batch, array, size):
                self._last, self._in_turn = each, each is taken[0]
                taken.remove(each)
                return each.indices
        if self._last is not None and not fresh and self._last.is_handed_on(batch, array, size):
            return self._last.indices
        # Several views of each sample make a batch a multiple of its size.
        fits = bool(taken) and size >= taken[0].size and (not taken[0].size or size % taken[0].size == 0)
        if fits and (len(taken) == 1 or (self._in_turn and fresh < 2)):
            return self.oldest()
        if (found := self._by_rows(batch)) is not None:
            return found
        sizes = list(itertools.accumulate(each.size for each in itertools.islice(taken, _MOST_COMPARED)))
        if size in sizes[1:] and size != sizes[0]:
            return [index for _ in range(sizes.index(size) + 1) for index in self.oldest() or ()]
        return self.oldest() if fits and self._in_turn is None and len(taken) <= _MOST_PREFETCHED else None

    def _by_rows(self, batch: Any) -> list[Any] | None:
        """By any column whose rows tell the samples apart and have come through unchanged."""
        recent = [*filter(None, [self._last]), *list(self._taken)[-_MOST_COMPARED:]]
        known: dict[Hashable, tuple[_Taken, Any] | None] = {}
        for each in recent:
            for column in each.rows():
                for row, index in zip(column, each.indices or (), strict=False):
                    other = known.get(row, (each, index))
                    telling = (
                        other is not None and other[1] == index and len(column) == len(each.indices or ())
                    )
                    known[row] = (each, index) if telling else None
        for column in _rows(batch):
            found = [place for row in column if (place := known.get(row))]
            if found and len(found) == len(column):
                sources, indices = {source for source, _ in found}, [index for _, index in found]
                while sources <= set(self._taken) and self._taken[0] not in sources:
                    self._taken.popleft()  # it was skipped, or what is left of it was dropped
                if self._taken and self._taken[0].indices == indices:
                    return self.oldest()
                self._in_turn = False
                return indices
        return None


def _size(batch: Any) -> int:
    first: Any = next(columns(batch), ())
    return int(first.size(0)) if getattr(first, "is_nested", False) else len(first)


def _rows(batch: Any) -> Rows:
    rows: Rows = []
    for column in itertools.islice(columns(batch), _MOST_COLUMNS):
        with contextlib.suppress(Exception):  # an array may be of any library
            if isinstance(column, list):
                rows.append([row if is_scalar(row) else ("object", id(row)) for row in column])
            else:
                flat = column.reshape(len(column), -1)
                some = np.asarray(plain(flat[:, :: max(flat.shape[1] // _VALUES, 1)]))
                rows.append([(flat.shape[1], row.tobytes()) for row in some])
    return rows
