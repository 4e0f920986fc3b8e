"""The values that a batch is made of, whatever their classes."""

import dataclasses
import hashlib
import pickle
import sys
from collections.abc import Mapping
from enum import Enum
from pathlib import PurePath
from typing import Any

import numpy as np

MOST_DEPTH = 32
_SCALARS = (str, bytes, int, float, complex, np.generic, Enum, PurePath, type(None))


def digest(data: bytes) -> int:
    """64 bits: two of 100 million samples collide in one audit of 4,000."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little", signed=True)


def plain(value: Any) -> Any:
    """Tensors, images and the like as arrays; anything else as it is."""
    if isinstance(value, (*_SCALARS, list, tuple, dict)):
        return value
    if (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor):
        if value.is_nested:
            return list(value.unbind())
        dense = value if value.layout is torch.strided else value.to_dense()
        try:
            return dense.numpy(force=True)
        except TypeError:  # NumPy has no bfloat16
            return dense.float().numpy(force=True)
    if hasattr(type(value), "columns") and hasattr(value, "to_dict"):  # a data frame
        return {name: np.asarray(value[name]) for name in value.columns}
    if hasattr(type(value), "__array__") or hasattr(type(value), "__array_interface__"):
        array = np.asarray(value)
        return array.tolist() if array.dtype.kind in "OSU" else array  # their width depends on the batch
    return value


def is_scalar(value: object) -> bool:
    return isinstance(value, _SCALARS) or (isinstance(value, np.ndarray) and value.ndim == 0)


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a mapping, a named tuple, a dataclass or a plain object."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, (*_SCALARS, list, tuple, np.ndarray)) or callable(value):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):
        keys = value.keys() if callable(value.keys) else value.keys
        return {key: value[key] for key in keys}
    slots = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())}
    return getattr(value, "__dict__", None) or slots or None


def as_bytes(value: Any, depth: int = 0) -> bytes:
    """Equal for equal content, in any process."""
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return value.to_bytes(8, "little", signed=True)
    value = plain(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tobytes()
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if is_scalar(value):
        return repr(value).encode()
    if depth == MOST_DEPTH:
        raise ValueError(f"it is nested deeper than {MOST_DEPTH} levels")
    if (fields := fields_of(value)) is not None:
        members = [as_bytes(pair, depth + 1) for pair in fields.items()]
    elif isinstance(value, list | tuple | range | set | frozenset):
        members = [as_bytes(member, depth + 1) for member in value]
    else:
        return pickle.dumps(value)
    if fields is not None or isinstance(value, set | frozenset):
        members.sort()
    return b"".join(len(member).to_bytes(4, "little") + member for member in members)
