"""Look into a batch without copying it, and find out who keeps it."""

import gc
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_MOST_DEPTH = 4
_MOST_HOLDERS = 16


def columns(batch: Any, depth: int = 0) -> Iterator[Any]:
    """Its arrays, and its lists that have a member for each sample."""
    if _is_array(batch) or (isinstance(batch, list) and batch and not any(map(_is_array, batch[:2]))):
        yield batch
    elif depth < _MOST_DEPTH and isinstance(batch, list | tuple | Mapping):
        for member in batch.values() if isinstance(batch, Mapping) else batch:
            yield from columns(member, depth + 1)


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__") and bool(getattr(value, "ndim", 0))


def first_array(batch: Any) -> Callable[[], Any]:
    """A weak reference, which is dead from the start if the batch has no array."""
    array = next(filter(_is_array, itertools.islice(columns(batch), _MOST_HOLDERS)), None)
    return weakref.ref(array) if type(array).__weakrefoffset__ else lambda: None


def kept_by_cycle(array: Any) -> bool:
    """Whether `itertools.cycle` has saved the batch of this array. Each level costs a walk over the heap."""
    holders = (array,)
    for _ in range(_MOST_DEPTH + 1):
        found = [each for each in gc.get_referrers(*holders) if each is not holders]
        if any(type(each) is itertools.cycle for each in found):
            return True
        containers = [each for each in found if issubclass(type(each), list | tuple | Mapping)]
        holders = tuple(containers[:_MOST_HOLDERS])
        found.clear()
        containers.clear()
        if not holders:
            break
    return False
