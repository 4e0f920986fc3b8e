"""Recognise a checkpoint, or a loader's state, when another process loads it."""

import sys
import zlib
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import PurePath
from typing import Any

import numpy as np

from loaderproof._remote.audit.identity.values import MOST_DEPTH, digest

_MOST_MEMBERS = 64
_MOST_NAMES = 20_000
_MOST_VALUES = 2048
_ELEMENTS = 4


def state_digest(state: Any) -> int:
    """Of a few of its values, so that a large model costs little. JSON and `torch.save` both preserve it."""
    return digest("\x1f".join(islice(_values(state, 0), _MOST_VALUES)).encode(errors="replace"))


def _values(value: Any, depth: int) -> Iterator[str]:
    torch = sys.modules.get("torch")
    if value is None or isinstance(value, str | int | float | np.number | range | PurePath):
        yield str(value)[:200]
    elif depth == MOST_DEPTH:
        return
    elif isinstance(value, Mapping):
        # Counters first, since a model's weights may use up the rest.
        members = sorted(_some_items(value), key=lambda pair: _order(*pair))
        for name, member in members:
            yield str(name)
            yield from _values(member, depth + 1)
    elif isinstance(value, list | tuple):
        for member in value[:_MOST_MEMBERS]:
            yield from _values(member, depth + 1)
    elif isinstance(value, np.ndarray):
        yield str(value.flat[:_ELEMENTS].tolist())
    elif torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter):
        dense = value.layout is torch.strided and not (value.is_meta or value.is_nested)
        if dense and value.numel():
            first = value.detach()[(0,) * max(value.ndim - 1, 0)]
            yield str((first[:_ELEMENTS] if first.ndim else first).tolist())


def _some_items(mapping: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """From all over a model, since a frozen part is the same in every checkpoint. The head is always one."""
    items = list(islice(mapping.items(), _MOST_NAMES))
    if len(items) <= _MOST_MEMBERS:
        return items
    ends = _MOST_MEMBERS // 8
    scattered = sorted(items[ends:-ends], key=lambda pair: zlib.crc32(ascii(pair[0]).encode()))
    return [*items[:ends], *scattered[: _MOST_MEMBERS - 2 * ends], *items[-ends:]]


def _order(name: object, member: object) -> tuple[bool, str]:
    return not isinstance(member, int), str(name)
