"""Reading users' files within stated limits, and writing ours so that a kill loses nothing."""

import csv
import io
import json
import os
import uuid
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

MAX_BYTES = 64 * 2**20  # A whole run of one implementation is well under 2 MiB.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class InputError(ValueError):
    """A file or folder that cannot be used. The message names it, the cause and the fix."""

    def __init__(self, path: str | Path, problem: str) -> None:
        super().__init__(path, problem)
        self.path = Path(path)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


def read_text(path: str | Path, *, max_bytes: int = MAX_BYTES) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, with no BOM and with plain newlines."""
    try:
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror}). Check the path.") from None
    if len(data) > max_bytes:
        raise InputError(path, f"is larger than the limit of {max_bytes / 2**20:g} MiB for such a file.")
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeError:
        raise InputError(path, "is not UTF-8 or UTF-16 text, or is cut short. Save it as UTF-8.") from None


def write_atomically(path: str | Path, content: str | bytes) -> Path:
    """Replace `path`, so that a reader finds the old content or the new and never a part."""
    path = Path(path)
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(draft, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(path, f"cannot be written ({error.strerror}). Choose another folder.") from None
    return path


def csv_text(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no text can be taken for a formula by a spreadsheet."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(columns)
    inert = cache(_inert)  # Most cells of a long table repeat a few names.
    writer.writerows([inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return buffer.getvalue()


def _inert(text: str) -> str:
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text
