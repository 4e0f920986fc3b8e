"""WebDataset samples from any range of a tar archive.

`tarfile` cannot begin in the middle of an archive, and its headers cost a tenth of what tokenising does.
"""

from __future__ import annotations

import itertools
import os
import tarfile
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from dataloader2.datapipes.iter.files.damage import damaged, reading
from dataloader2.datapipes.iter.files.tar import fault_in_padding
from dataloader2.datapipes.iter.rows.compressed import Decompressed
from dataloader2.datapipes.iter.rows.storage import RangeFile

Sample = tuple[str, dict[str, Any]]  # where it is, in words, and its files

_RECORD = tarfile.BLOCKSIZE
_MAGIC, _MAGIC_AT = b"ustar", 257
_SCAN = 64 << 10
_FILES = (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.CONTTYPE)
_EXTENSIONS = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
_NESTED = "If members are tar archives themselves, compress the shard, so that it is read from its start"


class _Member(NamedTuple):
    start: int  # of its first header
    key: str | None  # None if it belongs to no sample
    suffix: str
    data: bytes
    place: int


def samples_in(file: RangeFile, start: int, stop: int) -> Iterator[Sample]:
    """The samples of this range of a plain archive. Neighbouring ranges meet at the same header."""
    header = _next_header(file, start, stop) if start else 0
    if header is None:
        return
    first = _next_sample(file, header) if start else 0
    header = _next_header(file, stop, file.size)
    end = file.size if header is None else _next_sample(file, header)
    if first < end:
        file.seek(first)
        yield from (sample for _, sample in _grouped(file, _members(file, None if end == file.size else end)))


def placed_samples(stream: Decompressed) -> Iterator[tuple[int, Sample]]:
    return _grouped(stream, _members(stream, None))


def suffixes_by_key(stream: RangeFile | Decompressed) -> Iterator[tuple[str, set[str]]]:
    """Of each sample from the stream's position on."""
    members = filter(_key, _members(stream, None, with_data=isinstance(stream, Decompressed)))
    for key, group in itertools.groupby(members, _key):
        yield str(key), {member.suffix for member in group}


def last_suffix(file: RangeFile) -> str | None:
    span = _SCAN
    while (start := _next_header(file, file.size - span, file.size) if span < file.size else 0) is None:
        span *= 2
    file.seek(start)
    suffixes = [member.suffix for member in _members(file, None, with_data=False) if member.key]
    return suffixes[-1] if suffixes else None


def _grouped(stream: Any, members: Iterator[_Member]) -> Iterator[tuple[int, Sample]]:
    for key, group in itertools.groupby((each for each in members if each.key), lambda each: each.key):
        files = list(group)
        sample = {"__key__": key, **{each.suffix: each.data for each in files}}
        if len(sample) <= len(files):
            raise damaged(stream.name, f"sample {key}", "it has two files of one name")
        yield files[0].place, (f"sample {key}", sample)


def _next_header(file: RangeFile, start: int, stop: int) -> int | None:
    for offset in range(start + -start % _RECORD, stop, _SCAN):
        file.seek(offset)
        data, at = file.read(_SCAN), -1
        while (at := data.find(_MAGIC, at + 1)) >= 0:
            begin = at - _MAGIC_AT
            if begin % _RECORD == 0 and _is_header(data[begin : begin + _RECORD]):
                return offset + begin if offset + begin < stop else None
    return None


def _next_sample(file: RangeFile, header: int) -> int:
    """A certain start of a sample. The first member does not tell, since its long name may precede it."""
    file.seek(header)
    later = itertools.islice(_members(file, None, with_data=False), 1, None)
    starts = (next(group) for _, group in itertools.groupby(filter(_key, later), _key))
    return next((member.start for member in itertools.islice(starts, 1, None)), file.size)


def _key(member: _Member) -> str | None:
    return member.key


def _is_header(record: bytes) -> bool:
    try:
        stated = int(record[148:156].strip(b" \0"), 8)
    except ValueError:
        return False
    return len(record) == _RECORD and stated == sum(record) - sum(record[148:156]) + 8 * ord(" ")


def _members(stream: Any, end: int | None, *, with_data: bool = True) -> Iterator[_Member]:
    """Up to the header at `end`, or to the end marker."""
    start, extended = stream.tell(), dict[bytes, bytes]()
    while (offset := stream.tell()) != end:
        place = f"byte {offset} of the archive"
        record = stream.read(_RECORD)
        if record == bytes(_RECORD) and end is None:
            if fault := fault_in_padding(stream):
                raise damaged(stream.name, place, f"{fault}. {_NESTED}" if "follows" in fault else fault)
            return
        if end is not None and offset > end:
            raise damaged(stream.name, place, f"a member holds what looks like a header. {_NESTED}")
        if not _is_header(record) or record[_MAGIC_AT : _MAGIC_AT + len(_MAGIC)] != _MAGIC:
            raise damaged(stream.name, place, "it is cut short, or has no ustar, pax or GNU header here")
        kind = record[156:157]
        try:
            size = _size(record, extended) if kind in _FILES or kind in _EXTENSIONS else 0
        except ValueError as error:
            raise damaged(stream.name, place, error) from None
        if with_data or kind in _EXTENSIONS:
            data = stream.read(size)
            if len(data) + len(stream.read(-size % _RECORD)) < size + -size % _RECORD:
                raise damaged(stream.name, place, "the archive is cut short in this member")
        else:
            data = b""
            stream.seek(size + -size % _RECORD, os.SEEK_CUR)
        if kind == tarfile.GNUTYPE_LONGNAME:
            extended[b"path"] = data.rstrip(b"\0")
        elif kind == tarfile.XHDTYPE and (b"path=" in data or b"size=" in data):
            with reading(stream.name, place):
                extended.update(_pax_fields(data))
        elif kind not in _EXTENSIONS:
            if kind == tarfile.GNUTYPE_SPARSE or any(b"sparse" in field for field in extended):
                raise damaged(stream.name, place, "a member is sparse. Pack the shard without --sparse")
            key, suffix = _split(_path(record, extended), kind, stream.name if with_data else None)
            yield _Member(start, key, suffix, data, getattr(stream, "place", 0))
            start, extended = stream.tell(), {}


def _size(record: bytes, extended: dict[bytes, bytes]) -> int:
    if b"size" in extended and record[156:157] in _FILES:
        size = int(extended[b"size"])
    else:
        size = (
            int.from_bytes(record[125:136]) if record[124] == 0x80 else int(record[124:136].strip(b" \0"), 8)
        )
    if size < 0:
        raise ValueError("a member has a negative size")
    return size


def _path(record: bytes, extended: dict[bytes, bytes]) -> str:
    name = record[:100].partition(b"\0")[0]
    if record[345] and record[262] == 0:  # GNU's own format keeps other things in the prefix
        name = record[345:500].partition(b"\0")[0] + b"/" + name
    return extended.get(b"path", name).decode(errors="surrogateescape")


def _pax_fields(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    while data:
        digits = data.partition(b" ")[0]
        if int(digits) <= len(digits):
            raise ValueError("an extended header is malformed")
        key, _, value = data[len(digits) + 1 : int(digits) - 1].partition(b"=")
        yield key, value
        data = data[int(digits) :]


def _split(path: str, kind: bytes, archive: str | None) -> tuple[str | None, str]:
    """The sample's key and the file's suffix. Folders and hidden files, as macOS adds, have no key."""
    begin = path.rfind("/") + 1
    dot = path.find(".", begin)
    if kind in _FILES and dot > begin:
        return path[:dot], path[dot:]
    if archive is not None and kind in (tarfile.LNKTYPE, tarfile.SYMTYPE) and dot > begin:
        raise damaged(archive, path, "it is a link. Pack the shard with tar --dereference --hard-dereference")
    if archive is not None and kind != tarfile.DIRTYPE and dot != begin:
        warnings.warn(
            f"RowReader leaves out what is not a file named KEY.SUFFIX in {archive}, such as a README.",
            stacklevel=1,
        )
    return None, ""
