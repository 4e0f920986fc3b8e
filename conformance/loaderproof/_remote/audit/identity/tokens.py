"""Follow runs of tokens through rows that have no identity, such as packed text."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loaderproof._remote.audit.identity.ids import IdError, field_at
from loaderproof._remote.audit.identity.values import fields_of, is_scalar, plain

WINDOW = 16
"""Tokens in a run. A row has no stable identity, but so long a run nearly has."""
_FILLS = 3
_FIRST_STRIDE = 1
_LAST_STRIDE = 256
_RUNS_PER_STRIDE = 2**18
_ODD = np.uint64(0x9E3779B97F4A7C15)


class TokenRuns:
    """Keeps the hashes that are 0 modulo `stride`, which doubles in time so that records stay small.

    The hashes that a large stride keeps are among those of every smaller one.
    """

    def __init__(self, key: str) -> None:
        self.key, self.stride = key, _FIRST_STRIDE
        self._seen, self._padding = 0, _Padding()
        self.edges: list[list[int]] = []
        """The kept hashes of the first, the middle and the last run in the rows of the latest batch."""

    def __call__(self, batch: Any) -> tuple[int, list[int]]:
        """The number of tokens without padding, and the kept hashes. Raises IdError."""
        try:
            rows = _rows(batch, tuple(self.key.split(".")), self._padding)
        except (LookupError, TypeError, ValueError) as error:
            raise IdError(f"The tokens {self.key!r} are not in the batch: {error}.") from None
        if self._seen > self.stride * _RUNS_PER_STRIDE and self.stride < _LAST_STRIDE:
            self.stride *= 2
        self._seen += (tokens := sum(map(len, rows)))
        of_rows = list(map(_hashes, rows))
        long = [own for own in of_rows if len(own) > WINDOW]
        places = ([int(own[(len(own) - 1) * half // 2]) for own in long] for half in range(3))
        self.edges = [[run for run in place if run % self.stride == 0] for place in places]
        hashes = np.concatenate([np.empty(0, np.uint64), *of_rows])
        return tokens, hashes[hashes % np.uint64(self.stride) == 0].tolist()


class _Padding:
    """With no mask, padding is a token that fills the ends of many rows, and seldom repeats within them.

    Text repeats tokens too, as code does its spaces, and a row may happen to end there.
    """

    def __init__(self) -> None:
        self._at_end, self._within = Counter[Any](), Counter[Any]()
        self._separates: set[Any] = set()
        self._rows = 0

    def removed(self, rows: list[NDArray[Any]]) -> list[NDArray[Any]]:
        ends = [self._learn(row) if len(row) else 0 for row in rows]
        return [row[: self._length(row, end)] for row, end in zip(rows, ends, strict=True)]

    def _learn(self, row: NDArray[Any]) -> int:
        """Gives the place from which the row repeats its last token."""
        starts = np.flatnonzero(row[1:] != row[:-1]) + 1
        end, last = int(starts[-1]) if len(starts) else 0, row[-1].item()
        bounds, self._rows = np.concatenate([[0], starts]).astype(np.intp), self._rows + 1
        self._within.update(row[bounds[:-1][np.diff(bounds) >= _FILLS]].tolist())
        self._at_end[last] += len(row) - end >= _FILLS
        if self._at_end[last] and (row[1:end] == last).any():
            self._separates.add(last)
        return end

    def _pads(self, token: Any) -> bool:
        ends = self._at_end[token]
        return ends > 4 * self._within[token] and (token <= 0 or ends >= max(self._rows / 16, _FILLS))

    def _length(self, row: NDArray[Any], end: int) -> int:
        if not len(row) or not self._pads(last := row[-1].item()):
            return len(row)
        # Where the token that ends a document also pads, the first of them is text.
        return end + (last in self._separates and end > 0)


def _rows(batch: Any, steps: tuple[str, ...], padding: _Padding) -> list[NDArray[Any]]:
    if isinstance(batch, list) and batch and fields_of(plain(batch[0])) is not None:
        return [row for sample in batch for row in _rows(sample, steps, padding)]
    if steps == ("", ""):  # the key "." names the batch itself
        return padding.removed(_as_rows(batch))
    rows = _as_rows(field_at(batch, steps))
    beside = fields_of(plain(field_at(batch, steps[:-1]))) or {}
    masks = _as_rows(beside["attention_mask"]) if beside.get("attention_mask") is not None else []
    if [len(mask) for mask in masks] == [len(row) for row in rows]:
        return [row[mask != 0] for row, mask in zip(rows, masks, strict=True)]
    return padding.removed(rows)


def _as_rows(value: Any) -> list[NDArray[Any]]:
    value = plain(value)
    if isinstance(value, list | tuple) and value and not is_scalar(plain(value[0])):
        return [row for member in value for row in _as_rows(member)]
    array = np.asarray(value)
    if not array.ndim or (array.size and array.dtype.kind not in "iubf"):
        raise TypeError(f"it is a {type(value).__name__} that holds no token ids")
    return list(array.reshape(-1, array.shape[-1])) if array.size else []


def _hashes(row: NDArray[Any]) -> NDArray[np.uint64]:
    """One for each window of the row, or one for a row that is shorter than a window."""
    if not len(row):
        return np.empty(0, np.uint64)
    hashes = np.zeros(max(len(row), WINDOW), np.uint64)
    hashes[: len(row)] = row.astype(np.int64).view(np.uint64) + np.uint64(1)
    span = 1
    while span < WINDOW:
        hashes = _mixed(_mixed(hashes[:-span]) + hashes[span:])
        span *= 2
    return hashes >> np.uint64(12)


def _mixed(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    values = values * _ODD
    return values ^ (values >> np.uint64(29))
