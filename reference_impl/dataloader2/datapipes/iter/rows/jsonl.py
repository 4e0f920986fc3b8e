"""JSON Lines."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from dataloader2.datapipes.iter.files.compression import compression_of
from dataloader2.datapipes.iter.files.damage import damaged
from dataloader2.datapipes.iter.rows.compressed import Decompressed
from dataloader2.datapipes.iter.rows.storage import RangeFile

Line = tuple[str, bytes]  # where it is, in words, and its bytes

_STEP = 16 << 10


def lines_in(file: RangeFile, start: int, stop: int) -> Iterator[Line]:
    """The lines that begin in this range of a plain file."""
    file.seek(max(0, start - 1))
    data = file.read(stop - file.tell())
    if start:
        _, newline, data = data.partition(b"\n")
        if not newline:
            return
    offset, parts = stop - len(data), [data]
    while parts[-1] and not parts[-1].endswith(b"\n"):
        parts.append(b"".join(file.read(_STEP).partition(b"\n")[:2]))
    for line in b"".join(parts).split(b"\n"):
        if line and not line.isspace():
            yield f"the line that begins at byte {offset}", line
        offset += len(line) + 1


def placed_lines(stream: Decompressed) -> Iterator[tuple[int, Line]]:
    for number, line in enumerate(iter(stream.readline, b""), 1):
        if not line.isspace():
            yield stream.place, (f"line {number}", line)


def parse(name: str, place: str, line: bytes) -> Iterator[Any]:
    """The line's value. Files that were joined may have a byte order mark on any line, or on its own."""
    try:
        text = line.removeprefix(codecs.BOM_UTF8).decode()
        values = [json.loads(text)] if text and not text.isspace() else []
    except (ValueError, RecursionError) as error:
        raise damaged(name, place, f"{error}. {_advice(line)}") from None
    if values and isinstance(values[0], list) and re.search(r"\.json(\.\w+)?$", name):
        raise damaged(name, place, "it holds an array. Write a row on each line, and name the file .jsonl")
    return iter(values)


def _advice(line: bytes) -> str:
    if compression_of(line) or line.startswith(b"\x28\xb5\x2f\xfd"):
        return "The file is compressed, so end its name with .gz or .zst"
    return "JSON Lines is UTF-8, with one whole value on each line and a line feed after it"
