"""Refusing a tar shard in which the files of one sample lie apart, and would come as two samples.

Only a scan of the whole shard can tell, which would cost too much for every range. But the parts of such a
sample have no suffix in common, so a shard is scanned only when a sample lacks a suffix that all others have.
"""

from __future__ import annotations

from collections.abc import Iterable

from dataloader2.datapipes.iter.files.damage import split_sample
from dataloader2.datapipes.iter.rows import tar
from dataloader2.datapipes.iter.rows.compressed import Decompressed
from dataloader2.datapipes.iter.rows.storage import File, RangeFile, Storage

_PEEK_BYTES = 16 << 10
_SCAN_BYTES = 1 << 20


class OrderCheck:
    def __init__(self, storage: Storage, shards: Iterable[tuple[File, str | None]]) -> None:
        """Each shard comes with its compression. Every process must begin with the same suffixes."""
        self._storage, self._scanned = storage, set[str]()
        self._common = set[str]()
        for file, compression in shards:
            stream = self._open(file, compression, _PEEK_BYTES)
            if (first := next(tar.suffixes_by_key(stream), None)) is not None:
                self._common = common = first[1]
                # Where all images precede all labels, say so before any image is delivered alone.
                if (
                    len(common) == 1
                    and isinstance(stream, RangeFile)
                    and tar.last_suffix(stream) not in common
                ):
                    self._scan(file, compression)
                return

    def check(self, file: File, compression: str | None, samples: list[tar.Sample]) -> None:
        whole = self._common and all(self._common <= sample.keys() for _, sample in samples)
        if not whole and file.url not in self._scanned:
            self._scan(file, compression)

    def _scan(self, file: File, compression: str | None) -> None:
        seen, common = dict[str, set[str]](), set(self._common)
        for key, suffixes in tar.suffixes_by_key(self._open(file, compression, _SCAN_BYTES)):
            if seen.setdefault(key, suffixes).isdisjoint(suffixes):
                raise split_sample(file.url, key, seen[key], suffixes)
            common &= suffixes
        self._common = common
        self._scanned.add(file.url)

    def _open(self, file: File, compression: str | None, ahead: int) -> RangeFile | Decompressed:
        stream = RangeFile(self._storage, file, ahead)
        return stream if compression is None else Decompressed(stream, compression)
