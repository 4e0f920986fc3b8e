"""Know the samples of a batch: by the id that the user names, or else by their content."""

import re
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from loaderproof._history.traits import Traits
from loaderproof._remote.audit.identity.content import Path, Splitter
from loaderproof._remote.audit.identity.values import as_bytes, digest, fields_of, is_scalar, plain

Id = str | int | Callable[[Any], Any]

_FUNCTION = re.compile(r".+\.py:[\w.]+", re.DOTALL)
_LONGEST_COMPOSITE = 8
_JSON_SCALARS = {int, str}


class IdError(ValueError):
    """The samples of a batch cannot be known. The message is a sentence for the user."""


def names_function(id: object) -> bool:
    return isinstance(id, str) and bool(_FUNCTION.fullmatch(id))


def describe_id(id: Id | None) -> str | None:
    return None if id is None else str(getattr(id, "__name__", id))


class Identifier:
    """Gives a batch's ids as values that JSON can hold. Raises IdError."""

    def __init__(self, id: Id | None, traits: Traits) -> None:
        self.splitter = Splitter(traits)
        self._name = describe_id(id)
        self._function = id if callable(id) else None
        self._steps = tuple(str(id).split("."))
        self._shortcut: tuple[Any, str | int] | None = None

    def __call__(self, batch: Any) -> list[Any]:
        try:
            if self._shortcut is not None and type(batch) is self._shortcut[0]:
                return self._listed(batch[self._shortcut[1]], self._steps)
            if self._name is None:
                return self.splitter.digests(batch)
            if self._function is not None:
                found = self._function(batch)
                return self._listed(list(found) if hasattr(found, "__next__") else found, None)
            ids = self._follow(batch, self._steps, ())
            self._shortcut = self._find_shortcut(batch)
            return ids
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            if self._name is None:
                raise IdError(f"The content of a batch cannot be hashed ({cause}); name an id.") from error
            if self._function is not None:
                raise IdError(f"The id function {self._name} failed on a batch ({cause}).") from error
            cause = "a later batch lacks it" if isinstance(error, KeyError | IndexError) else str(error)
            raise IdError(f"The id {self._name!r} is not in the batch: {cause}.") from None

    def _find_shortcut(self, batch: Any) -> tuple[type, str | int] | None:
        """The one subscript that finds the ids in such a batch. A recorded job pays for every step."""
        if isinstance(batch, Mapping) and self._name in batch:
            return type(batch), str(self._name)
        if type(batch) in (list, tuple) and (index := _index(str(self._name))) is not None:
            return None if self.splitter.holds_rows(batch, ()) else (type(batch), index)
        return None

    def _follow(self, node: Any, steps: Path, path: Path) -> list[Any]:
        if not steps:
            return self._listed(node, path)
        if isinstance(node, list | tuple) and not hasattr(node, "_fields"):
            if self.splitter.holds_rows(node, path):
                if not any(map(is_scalar, node[:1])):
                    return [_one(field_at(row, steps)) for row in node]
                if (self.splitter.traits.batch_size or 1) > 1:  # an index would pick one sample of each batch
                    raise LookupError("it is one list of plain values, which need no id to be known")
        elif (index := _index(steps[0])) is not None and isinstance(array := plain(node), np.ndarray):
            batched = self.splitter.traits.batched
            if array.ndim > 1 and batched is not False:
                return self._follow(array[:, index], steps[1:], (*path, steps[0]))
            if batched:
                raise LookupError("it is one array of numbers, which need no id to be known")
        member, rest = _member(node, steps)
        return self._follow(member, rest, (*path, steps[0]))

    def _listed(self, found: Any, path: Path | None) -> list[Any]:
        if type(found) is list and found and type(found[0]) is str:
            pass
        elif getattr(found, "ndim", None) == 1 and hasattr(found, "tolist"):
            values: list[Any] = found.tolist()
            if values and type(values[0]) is int and found.dtype != object:
                return values
            found = values
        elif isinstance(found := plain(found), np.ndarray) and found.ndim:
            found = list(found)
        elif not isinstance(found, list | tuple | range):
            found = [found]
        elif path and self.splitter.traits.collated and not self.splitter.holds_rows(found, path):
            found = list(zip(*found, strict=True))  # an id of several parts, which torch collates one by one
        kinds = set(map(type, found))
        if kinds == _JSON_SCALARS and not self.splitter.traits.batched:
            return [_one(found)]  # one sample's id, such as a shard's name and a position
        return list(found) if kinds <= _JSON_SCALARS else [_one(value) for value in found]


def _index(step: str) -> int | None:
    return int(step) if step.removeprefix("-").isdecimal() else None


def field_at(node: Any, steps: Path) -> Any:
    while steps:
        node, steps = _member(node, steps)
    return node


def _member(node: Any, steps: Path) -> tuple[Any, Path]:
    """One step into `node`, and the steps that are left."""
    index = _index(steps[0])
    value = plain(node)
    size = len(value) if isinstance(value, list | tuple | np.ndarray) and not is_scalar(value) else 0
    if index is not None and -size <= index < size:
        return value[index], steps[1:]
    if (fields := fields_of(value)) is not None:
        for used in range(1, len(steps) + 1):  # a key may hold dots
            if (key := ".".join(steps[:used])) in fields:
                return fields[key], steps[used:]
        if index is not None and index in fields:
            return fields[index], steps[1:]
        if isinstance(getattr(type(node), steps[0], None), property):
            return getattr(node, steps[0]), steps[1:]
        raise LookupError(f"where {steps[0]!r} should be, it has {reprlib.repr(list(map(str, fields)))}")
    raise LookupError(
        f"where {steps[0]!r} should be, it is a {type(node).__name__}" + f" of {size}" * bool(size)
    )


def _one(value: Any) -> Any:
    """One sample's id."""
    value = plain(value)
    if isinstance(value, np.ndarray | np.generic) and value.size <= _LONGEST_COMPOSITE:
        value = value.item() if value.size == 1 else value.tolist()
    if value is None:
        raise LookupError("it is None for a sample")
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    if isinstance(value, list | tuple) and len(value) <= _LONGEST_COMPOSITE:
        return [_one(part) for part in value]
    reads_as_text = any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])
    if is_scalar(value) or (reads_as_text and not isinstance(value, np.ndarray)):
        return str(value)
    return f"#{digest(as_bytes(value)) % 2**64:016x}"
