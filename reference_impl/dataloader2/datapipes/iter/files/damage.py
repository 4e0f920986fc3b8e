"""Saying which file could not be read, and where."""

from __future__ import annotations

import errno
import io
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from dataloader2.error import DamagedFileError

# What the standard library's readers raise for bytes that make no sense.
_NONSENSE = (
    EOFError,
    NotImplementedError,
    OverflowError,
    ValueError,
    struct.error,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)
# ValueErrors that blame the server or the graph. A job that skips damaged files must not skip these.
_NOT_THE_FILE = ("support range requests", "closed file")


def damaged(name: str, place: str, cause: object) -> DamagedFileError:
    return DamagedFileError(f"Cannot read {name} at {place}: {str(cause).rstrip('.')}.")


def split_sample(name: str, key: str, first: Iterable[str], second: Iterable[str]) -> DamagedFileError:
    return damaged(
        name,
        f"sample {key}",
        f"its files {sorted(first)} and {sorted(second)} lie apart. Pack the shard so that "
        "they are neighbours, as tar --sort=name does",
    )


@contextmanager
def reading(name: str, place: str) -> Iterator[None]:
    """Damage becomes a DamagedFileError. A failure of the disk or the network keeps its type."""
    try:
        yield
    except Exception as error:
        if _is_damage(error):
            raise damaged(name, place, str(error) or "the data ends too soon") from error
        error.add_note(f"While reading {name} at {place}.")
        raise


def _is_damage(error: Exception) -> bool:
    if isinstance(error, DamagedFileError | io.UnsupportedOperation):
        return False
    if type(error) is ValueError and any(sign in str(error) for sign in _NOT_THE_FILE):
        return False
    if type(error) is OSError:  # bz2 gives no number, and a wrong offset makes a seek invalid
        return error.errno in (None, errno.EINVAL)
    return isinstance(error, _NONSENSE) or type(error).__name__ in ("LZMAError", "ZstdError")  # optional
