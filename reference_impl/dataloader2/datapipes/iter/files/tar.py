"""Tar archives."""

from __future__ import annotations

import re
import tarfile
import threading
import warnings
from collections.abc import Iterator
from typing import Any, Self

from dataloader2.datapipes._base import functional
from dataloader2.datapipes.iter.files.compression import MAGIC_LENGTH, compression_of, decompressed
from dataloader2.datapipes.iter.files.damage import damaged, reading
from dataloader2.datapipes.iter.files.streams import (
    CHUNK,
    SMALL_MEMBER,
    Sequential,
    Unpacker,
    can_seek,
    member_item,
    opened,
    with_head,
)

_MODE = re.compile(r"r(?:([:|])(\*|gz|bz2|xz|tar|))?")
# Going back to a member means decompressing all before it again, so there more are read at once.
_SMALL_SEQUENTIAL_MEMBER = 64 << 20
# Writers pad with zeros to a whole record, 10 kB as a rule. Far more is a file that was never filled.
_MAX_PADDING = 4 << 20


class _Header(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:  # which TarFile would take for the end
            raise tarfile.ReadError(f"the archive is cut short or has a bad header ({error})") from None


class CheckedTar(tarfile.TarFile):
    """A TarFile that ends only at an end marker that nothing follows."""

    tarinfo = _Header

    def __init__(self, name: str, stream: Any, mode: str = "r:*") -> None:
        self.lock = threading.RLock()
        self._label, self._ended, self._last = name, False, ""
        self._file = _plain(name, stream, mode)
        self.sequential = isinstance(getattr(self._file, "raw", None), Sequential)
        super().__init__(fileobj=self._file)

    def next(self) -> tarfile.TarInfo | None:
        if self._ended:
            return None
        place = f"byte {self.offset} of the archive" + (self._last and f", after member {self._last}")
        with self.lock, reading(self._label, place):
            member = super().next()
            fault = fault_in_padding(self._file) if member is None else None
        if fault:
            raise damaged(self._label, place, fault)
        self._ended, self._last = member is None, member.name if member else ""
        return member


def fault_in_padding(file: Any) -> str | None:
    """Reading to the end also has a compressed stream's checksum checked."""
    zeros = 0
    while chunk := file.read(CHUNK):
        zeros += len(chunk)
        if chunk.strip(b"\0"):
            return "data follows an end marker, so a header was wiped or two archives were joined"
        if zeros > _MAX_PADDING:
            return "megabytes of zeros follow, as in a download that did not finish"
    return "the archive is cut short in its end marker" if zeros < tarfile.BLOCKSIZE else None


def _plain(name: str, stream: Any, mode: str) -> Any:
    """The archive's bytes without their compression."""
    may_seek = "|" not in mode and can_seek(stream)
    if may_seek:
        with reading(name, "byte 0"):
            start, head = stream.tell(), stream.read(MAGIC_LENGTH)
            stream.seek(start)
    else:
        head, stream = with_head(name, stream, MAGIC_LENGTH)
    asked = "*" if mode == "r" else mode[2:]
    compression = compression_of(head) if asked == "*" else None if asked in ("", "tar") else asked
    return decompressed(name, stream, compression, may_seek=may_seek) if compression else stream


@functional("load_from_tar")
class TarArchiveLoader(Unpacker):
    """A pair of path and stream for each regular file in each archive. `mode` is that of `tarfile.open`."""

    def __init__(self, datapipe: Any, mode: str = "r:*", length: int = -1) -> None:
        if not _MODE.fullmatch(mode):
            raise ValueError(f"load_from_tar needs a mode such as 'r:*', 'r:gz' or 'r|*', but got {mode!r}.")
        super().__init__(datapipe, length)
        self.mode = mode

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        for item in self.source_datapipe:
            with opened(item, "load_from_tar", binary=True) as (name, stream):
                from_decompress = isinstance(stream.file_obj, CheckedTar)
                archive = stream.file_obj if from_decompress else CheckedTar(name, stream, self.mode)
                small = _SMALL_SEQUENTIAL_MEMBER if archive.sequential else SMALL_MEMBER
                while (member := archive.next()) is not None:
                    archive.members.clear()  # type: ignore[union-attr]  # or it keeps every header
                    if member.isfile():
                        file, at_once = archive.extractfile(member), member.size <= small
                        yield member_item(name, member.name, file, stream, archive.lock, at_once=at_once)
                    elif member.islnk() or member.issym():
                        warnings.warn(
                            f"load_from_tar leaves out the links in {name}. To store their contents, pack it "
                            "with tar --dereference --hard-dereference.",
                            stacklevel=2,
                        )
