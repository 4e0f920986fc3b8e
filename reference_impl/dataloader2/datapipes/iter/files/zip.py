"""Zip archives."""

from __future__ import annotations

import contextlib
import io
import zipfile
from collections.abc import Iterator
from typing import Any

from dataloader2.datapipes._base import functional
from dataloader2.datapipes.iter.files.damage import damaged, reading
from dataloader2.datapipes.iter.files.streams import SMALL_MEMBER, Unpacker, can_seek, member_item, opened

_DIRECTORY = "the directory at its end"
_LOCKS_ITSELF = contextlib.nullcontext()


def checked_zip(name: str, stream: Any) -> zipfile.ZipFile:
    """A ZipFile whose directory is whole, and is its own."""
    if not can_seek(stream):
        raise io.UnsupportedOperation(
            f"A zip archive is read from its end, but {name} cannot seek. Copy it to a disk first, as fsspec "
            "does for a URL that starts with simplecache::."
        )
    with reading(name, _DIRECTORY):
        archive = zipfile.ZipFile(stream)
        # ZipFile reads this count, but neither checks nor keeps it.
        stated = zipfile._EndRecData(stream)[zipfile._ECD_ENTRIES_TOTAL]  # type: ignore[attr-defined]
        stream.seek(0)
        starts_with_member = stream.read(4) == b"PK\3\4"
    members = archive.infolist()
    if stated != 0xFFFF and (len(members) - stated) % 0x10000:  # some writers let the count overflow
        raise damaged(name, _DIRECTORY, f"it lists {len(members)} members of {stated}")
    if starts_with_member and all(member.header_offset for member in members):
        raise damaged(
            name, _DIRECTORY, "it omits the first member, so the archive is cut short or was joined"
        )
    return archive


@functional("load_from_zip")
class ZipArchiveLoader(Unpacker):
    """A pair of path and stream for each file in each archive."""

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        for item in self.source_datapipe:
            with opened(item, "load_from_zip", binary=True) as (name, stream):
                from_decompress = isinstance(stream.file_obj, zipfile.ZipFile)
                archive = stream.file_obj if from_decompress else checked_zip(name, stream)
                for member in archive.infolist():
                    if member.filename.endswith("/") and not member.file_size:
                        continue
                    with reading(name, f"member {member.filename}"):
                        file, at_once = archive.open(member), member.file_size <= SMALL_MEMBER
                    yield member_item(name, member.filename, file, stream, _LOCKS_ITSELF, at_once=at_once)
