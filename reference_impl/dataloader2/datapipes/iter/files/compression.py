"""gzip, bzip2, xz and Zstandard, read to the very end.

The standard library's files are too lenient. They take an empty file for an empty gzip stream, and a damaged
stream after the first, of which pbzip2 writes many, for the end of the data.
"""

from __future__ import annotations

import importlib
import io
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from dataloader2.datapipes.iter.files.damage import damaged, reading
from dataloader2.datapipes.iter.files.streams import CHUNK, Sequential, can_seek, chunks_of

# Imported late, since Python can be built without them.
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gz": lambda: zlib.decompressobj(zlib.MAX_WBITS | 16),
    "bz2": lambda: importlib.import_module("bz2").BZ2Decompressor(),
    "xz": lambda: importlib.import_module("lzma").LZMADecompressor(),
    "zst": lambda: _Zstandard(),
}
_MAGIC = re.compile(rb"(?P<gz>\x1f\x8b\x08)|(?P<bz2>BZh[1-9]1AY&SY)|(?P<xz>\xfd7zXZ\0|\]\0\0\x80)")
MAGIC_LENGTH = 10


def load_zstandard() -> Any:
    try:
        return importlib.import_module("zstandard")
    except ImportError as error:
        raise ImportError("Reading .zst files needs zstandard: pip install zstandard") from error


class _Zstandard:
    """One frame, with the interface of the standard library's decompressors. It cannot limit its output."""

    def __init__(self) -> None:
        self._engine = load_zstandard().ZstdDecompressor(max_window_size=2**31).decompressobj()
        self.eof, self.unused_data = False, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        output: bytes = self._engine.decompress(data)
        self.eof, self.unused_data = self._engine.eof, self._engine.unused_data
        return output


def compression_of(head: bytes) -> str | None:
    match = _MAGIC.match(head)
    return match.lastgroup if match else None


def decompressed(
    name: str, stream: Any, compression: str, *, may_seek: bool = True
) -> io.BufferedReader[Any]:
    start = stream.tell() if may_seek and can_seek(stream) else None

    def again() -> Iterator[bytes]:
        stream.seek(start)
        return decompress(name, stream, compression)

    return Sequential(
        name, decompress(name, stream, compression), None if start is None else again
    ).buffered()


def decompress(name: str, stream: Any, compression: str) -> Iterator[bytes]:
    engine, position = _DECOMPRESSORS[compression](), 0
    for data in chunks_of(name, stream):
        place = f"compressed bytes {position} to {position + len(data)}"
        position += len(data)
        output = b""
        # Output comes in bounded pieces, and a full one may have left more behind.
        while data or (len(output) == CHUNK and not engine.eof):
            if engine.eof:
                if not (data := data.lstrip(b"\0")):  # padding
                    break
                engine = _DECOMPRESSORS[compression]()
            with reading(name, place):
                output = engine.decompress(data, CHUNK)
            data = engine.unused_data if engine.eof else getattr(engine, "unconsumed_tail", b"")
            if output:
                yield output
    if not engine.eof:
        raise damaged(name, f"byte {position}", f"it ends before its {compression} stream does")
