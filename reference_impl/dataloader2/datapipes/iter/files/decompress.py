"""Pipes that undo the compression of whole files."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any

from dataloader2._core.open_files import OpenFile
from dataloader2.datapipes._base import Pipe, functional
from dataloader2.datapipes.iter.files.compression import decompressed
from dataloader2.datapipes.iter.files.streams import Unpacker, opened
from dataloader2.datapipes.iter.files.tar import CheckedTar
from dataloader2.datapipes.iter.files.zip import checked_zip


class CompressionType(enum.Enum):
    GZIP = "gzip"
    LZMA = "lzma"
    TAR = "tar"
    ZIP = "zip"
    BZIP2 = "bz2"


# The first that fits counts. As in torchdata, .tar.bz2 gives the archive's bytes.
_ENDINGS = {
    CompressionType.TAR: (".tar", ".tar.gz", ".tar.xz", ".tgz"),
    CompressionType.ZIP: (".zip",),
    CompressionType.GZIP: (".gz",),
    CompressionType.LZMA: (".xz",),
    CompressionType.BZIP2: (".bz2",),
}
_COMPRESSIONS = {CompressionType.GZIP: "gz", CompressionType.LZMA: "xz", CompressionType.BZIP2: "bz2"}


@functional("extract")
@functional("decompress")
class Decompressor(Pipe):
    """Each file's plain bytes, or a TarFile or ZipFile. Without `file_type`, its name tells which."""

    types = CompressionType
    inputs_per_output = 1

    def __init__(self, source_datapipe: Any, file_type: str | CompressionType | None = None) -> None:
        super().__init__(source_datapipe)
        known = {kind.value: kind for kind in CompressionType}
        if isinstance(file_type, str) and file_type.lower() not in known:
            raise ValueError(f"decompress needs a file_type among {list(known)}, but got {file_type!r}.")
        self.file_type = known[file_type.lower()] if isinstance(file_type, str) else file_type

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        for item in self.source_datapipe:
            with opened(item, "decompress", binary=True) as (name, stream):
                plain = OpenFile(_undone(name, stream, self.file_type or _type_of(name)), stream, name)
            yield name, plain


Extractor = Decompressor


def _type_of(name: str) -> CompressionType:
    for kind, endings in _ENDINGS.items():
        if name.endswith(endings):
            return kind
    raise RuntimeError(
        f"The name {name} does not tell how the file is compressed. Give decompress a file_type."
    )


def _undone(name: str, stream: Any, kind: CompressionType) -> Any:
    if kind is CompressionType.TAR:
        return CheckedTar(name, stream)
    if kind is CompressionType.ZIP:
        return checked_zip(name, stream)
    return decompressed(name, stream, _COMPRESSIONS[kind])


class _FileLoader(Unpacker):
    inputs_per_output = 1
    _compression: str

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        for item in self.source_datapipe:
            with opened(item, f"load_from_{self._compression}", binary=True) as (name, stream):
                path = name.removesuffix(f".{self._compression}")
                plain = OpenFile(decompressed(name, stream, self._compression), stream, path)
            yield path, plain


@functional("load_from_bz2")
class Bz2FileLoader(_FileLoader):
    """Each file's plain bytes, under its name without `.bz2`."""

    _compression = "bz2"


@functional("load_from_xz")
class XzFileLoader(_FileLoader):
    """Each file's plain bytes, under its name without `.xz`."""

    _compression = "xz"
