"""Whether two processes, or two runs, saw the same items at the same place of a stream.

A digest is kept for each field of the items, so that a timestamp or a process id is told from a sample's id.
Stored states hold digests, so how they are computed is part of their format.
"""

from __future__ import annotations

import contextlib
import datetime
import io
import itertools
import os
import re
import time
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from dataloader2._core.objects import attributes_of
from dataloader2._core.torch_imports import StreamWrapper

Row = dict[str, Any]  # the fields of one item, by their path in it

_LEAVES = 32
_FIELDS = 8
_DEPTH = 4
_ELEMENTS = 4  # of a list or a small array, each is a field of its own
_DAY = 86_400
_STARTED = time.monotonic()
_TIME_OF_DAY = re.compile(r"\d+:\d\d:\d\d(?:[.,]\d+)?")
_NUMBER = re.compile(r"([0-9]+)(\.[0-9]{3,})?")
_POSITION = re.compile(r"<-?\d>")


class Field(NamedTuple):
    """Checksums of one field over a few items, each more lenient than the one before."""

    name: str
    pattern: Literal["constant", "slow", "counter", "varied"]
    discrete: bool  # one whole number or text, as ids are
    exact: int
    masked: int  # without times and the process id
    relocated: int  # also without the folders of paths


class Digest(NamedTuple):
    items: int  # how many it covers
    length: int | None  # of the whole stream, if that is known
    fields: tuple[Field, ...]
    noisy: bool = (
        False  # whether random numbers that are not the same everywhere may have gone into the items
    )

    @classmethod
    def of(cls, rows: Sequence[Row], length: int | None = None, *, noisy: bool = False) -> Digest:
        names = dict.fromkeys(name for row in rows for name in row)
        fields = filter(None, (_field(name, [row.get(name) for row in rows]) for name in names))
        telling_first = sorted(fields, key=lambda field: (field.pattern == "constant", not field.discrete))
        return cls(len(rows), length, tuple(telling_first[:_FIELDS]), noisy)

    @classmethod
    def from_json(cls, value: Any) -> Digest:
        items, length, fields, *noisy = value
        return cls(items, length, tuple(Field(*field) for field in fields), *noisy)


class Difference(NamedTuple):
    certain: bool  # if not, it may be harmless
    what: str
    only_folders: bool = False


def compare(ours: Digest, theirs: Digest) -> Difference | None:
    if ours.length != theirs.length:
        return Difference(True, f"one has {ours.length} items and the other {theirs.length}")
    others = {field.name: field for field in theirs.fields}
    same, differing, moved = [], [], False
    for field in ours.fields:
        if (other := others.get(field.name)) is None:
            continue
        alike = field.exact == other.exact or field.masked == other.masked
        if alike or field.relocated == other.relocated:
            same.append(field)
            moved |= not alike
        else:
            differing.append(field if field.pattern != "constant" else other)
    # A field that is constant in each process, such as a host's name, says nothing beside one that agrees.
    telling = [field for field in differing if field.pattern != "constant" or not same]
    patterns = {field.pattern for field in same}
    if not telling:
        return Difference(False, "they name files in different folders", True) if moved else None
    if "varied" in patterns:
        return None  # the same samples, with a random transform
    name = _POSITION.sub(lambda place: f"[{place[0][1:-1]}]", telling[0].name)
    what = f"they differ in item{name}" if name else "their items differ"
    ids_differ = any(field.discrete for field in telling)
    if not same or (patterns == {"constant"} and (ours.items >= 8 or ids_differ)):
        return Difference(ids_differ or not (ours.noisy or theirs.noisy), what)
    # Only a count or a label agrees, which it would for other samples too.
    return Difference(False, what) if ours.items >= 8 else None


def row_of(item: Any) -> Row:
    """Taken as the item passes, since a later pipe or the source may change it."""
    if type(item) is int:
        return {"": item}
    return dict(itertools.islice(_leaves(item, "", _DEPTH), _LEAVES))


def _leaves(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, int | float):
        yield path, int(value) if isinstance(value, int) or value.is_integer() else float(value)
    elif isinstance(value, str):
        yield path, value if len(value) <= 256 else value[:128] + value[-128:]
    elif isinstance(value, bytes | bytearray):
        yield path, (len(value), zlib.crc32(value[:: 1 + len(value) // 256]))
    elif isinstance(value, np.ndarray | torch.Tensor):
        yield from _of_array(value, path, depth)
    elif not depth or isinstance(value, StreamWrapper | io.IOBase | datetime.date | type):
        return
    elif isinstance(value, tuple):
        for number, member in enumerate(value[:_LEAVES]):
            yield from _leaves(member, f"{path}[{number}]", depth - 1)
    elif isinstance(value, list):  # angle brackets tell a place in a sequence from a field of a record
        for number, member in enumerate(value[:_ELEMENTS]):
            yield from _leaves(member, f"{path}<{number}>", depth - 1)
        if len(value) > _ELEMENTS and type(value[-1]) is int:  # tokens, which may all begin alike
            yield f"{path}<-1>", value[-1]
    elif hasattr(type(value), "__array_interface__"):  # an image
        with contextlib.suppress(Exception):  # its own pipe reports a damaged one
            yield from list(_of_array(np.asarray(value), path, depth))
    else:
        members = value if isinstance(value, dict) else attributes_of(value)
        for key, member in itertools.islice(members.items(), _LEAVES):
            if isinstance(key, str | int):
                yield from _leaves(member, f"{path}[{key!r:.24}]", depth - 1)


def _of_array(array: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    try:
        flat = array.reshape(-1)
        values = flat[:: 1 + len(flat) // 64].tolist()
    except (RuntimeError, TypeError, NotImplementedError):  # a sparse or nested tensor
        return
    if len(flat) <= _ELEMENTS:
        yield from _leaves(values if array.ndim else values[0], path, max(depth, 1))
    elif getattr(array.dtype, "hasobject", False) is False:
        yield path, (len(flat), zlib.crc32(repr(values).encode()))


def _field(name: str, values: list[Any]) -> Field | None:
    """None for a field that only tells the time or the process."""
    if all(type(value) is float for value in values) and values == sorted(values):
        return None  # any clock
    now, pid = time.time(), os.getpid()
    masked = [_masked(value, now, pid) for value in values]
    if all(value is None for value in masked):
        return None
    relocated = [value.rpartition("/")[2] if _is_path(value) else value for value in masked]
    discrete = not name.endswith(">") and all(type(value) in (int, str) for value in values)
    sums = (zlib.crc32(ascii(each).encode()) for each in (values, masked, relocated))
    return Field(name, _pattern(masked), discrete, *sums)


def _is_path(value: Any) -> bool:
    return type(value) is str and (" " not in value.partition("/")[0] and "/" in value)


def _masked(value: Any, now: float, pid: int) -> Any:
    def number(found: re.Match[str]) -> str:
        whole = int(found[1][:30])
        on_a_clock = found[2] and _is_recent_uptime(whole)
        return "#" if on_a_clock or _masked(whole, now, pid) is None else found[0]

    if type(value) is str:
        for day in -_DAY, 0, _DAY:
            value = value.replace(time.strftime("%Y-%m-%d", time.gmtime(now + day)), "#")
        return _NUMBER.sub(number, _TIME_OF_DAY.sub("#", value))
    if type(value) in (int, float) and (value == pid or (1e8 < value < 1e30 and _is_time(value, now))):
        return None
    return value


def _is_time(value: float, now: float) -> bool:
    on_wall_clock = any(abs(value / unit - now) < _DAY for unit in (1, 1e3, 1e6, 1e9))
    return on_wall_clock or (value > 1e10 and _is_recent_uptime(value / 1e9))


def _is_recent_uptime(seconds: float) -> bool:
    """Only what this program can have read from the clock: soon after a boot, any small number is near it."""
    now = time.monotonic()
    return max(_STARTED, now - 600) - 1 < seconds < now + 1


def _pattern(values: list[Any]) -> Literal["constant", "slow", "counter", "varied"]:
    changes = sum(a != b for a, b in itertools.pairwise(values))
    if not changes:
        return "constant"
    if 2 * changes < len(values):
        return "slow"
    if any(values[period:] == values[:-period] for period in range(2, len(values) - 2)):
        return "counter"  # such as the number of a crop
    whole = all(type(value) is int for value in values)
    return "counter" if whole and len({b - a for a, b in itertools.pairwise(values)}) == 1 else "varied"
