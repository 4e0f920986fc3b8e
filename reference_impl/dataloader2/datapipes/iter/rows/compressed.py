"""Ranges of a compressed file, which can only be read from its start.

Each decompressed byte has a *place* among the compressed bytes, from 1 to the file's size. Places rise and do
not depend on who reads, so ranges of places divide the rows of a file exactly.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from dataloader2.datapipes.iter.files.compression import decompress
from dataloader2.datapipes.iter.rows.storage import RangeFile

# The decompressor gets so many bytes at a time. This decides the places, and so is part of stored states.
_FEED = 16 << 10


class _Feed:
    def __init__(self, file: RangeFile) -> None:
        self.file = file

    def read(self, size: int) -> bytes:
        return self.file.read(_FEED)


class Decompressed:
    def __init__(self, file: RangeFile, compression: str) -> None:
        self.name = file.name
        outputs = decompress(file.name, _Feed(file), compression)
        self._pieces = itertools.groupby(outputs, lambda output: file.tell())
        self._data = b""
        self._from = self._to = 0  # the compressed bytes that gave the data
        self._before = self._at = 0  # decompressed bytes before the data, and read of it

    def tell(self) -> int:
        return self._before + self._at

    @property
    def place(self) -> int:
        """That of the last byte read."""
        return self._from - (-self._at * (self._to - self._from) // len(self._data))

    def read(self, size: int) -> bytes:
        parts = []
        while size and (self._at < len(self._data) or self._advance()):
            parts.append(part := self._data[self._at : self._at + size])
            self._at += len(part)
            size -= len(part)
        return b"".join(parts)

    def readline(self) -> bytes:
        parts = []
        while self._at < len(self._data) or self._advance():
            start, end = self._at, self._data.find(b"\n", self._at) + 1
            self._at = end or len(self._data)
            parts.append(self._data[start : self._at])
            if end:
                break
        return b"".join(parts)

    def _advance(self) -> bool:
        for position, outputs in self._pieces:
            self._before += len(self._data)
            self._from, self._to, self._data, self._at = self._to, position, b"".join(outputs), 0
            return True
        return False


class ForwardReader:
    """Gives the records of one range of places after another, and passes over those between."""

    def __init__(self, records: Iterator[tuple[int, Any]]) -> None:
        self._records = records
        self._next = next(records, None)

    def read(self, start: int, stop: int) -> list[Any]:
        found, upcoming = [], self._next
        while upcoming is not None and upcoming[0] <= stop:
            if upcoming[0] > start:
                found.append(upcoming[1])
            upcoming = next(self._records, None)
        self._next = upcoming
        return found
