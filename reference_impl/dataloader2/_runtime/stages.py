"""torch's common pipes as bare generators, which give the same items without its wrapper around each.

They are generators and not `map` or `filter` objects, so that a StopIteration from a user's function is an
error and not the end of the data.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dataloader2._core.memmaps import reduce_memmap
from dataloader2._core.objects import reachable
from dataloader2._core.rng import mix
from dataloader2._core.torch_imports import Batcher, Collator, Filter, Mapper, Shuffler, StreamWrapper
from dataloader2.datapipes.iter.transform.splitting import Column


def data_of(wrapper: Any) -> Any:
    """What an `IterableWrapper` iterates in this pass."""
    if wrapper.deepcopy:
        try:
            return copy.deepcopy(wrapper.iterable, _mapped_again(wrapper.iterable))
        except TypeError:
            warnings.warn("The iterable cannot be deep-copied, so it is read in place.", stacklevel=2)
    return wrapper.iterable


def _mapped_again(data: Any) -> dict[int, Any]:
    """A memo for `deepcopy`, in which each memory map has a copy-on-write mapping of its file for a copy."""
    memo = {}
    for _, array in reachable(data):
        if isinstance(array, np.ndarray) and (recipe := reduce_memmap(array, "c")):
            memo[id(array)] = array  # if the system refuses so large a private mapping
            with contextlib.suppress(OSError):
                memo[id(array)] = recipe[0](*recipe[1])
        elif isinstance(array, np.memmap) and not array.flags.writeable:
            memo[id(array)] = array
    return memo


def begin_shuffle(shuffler: Any) -> None:
    # A seed lasts one pass. Under `cycle`, torch would seed the next from the global generator, which
    # differs between shards and would make them overlap. So would a seed that depends on how far each read.
    seed = shuffler._seed
    shuffler.reset()
    if seed is not None:
        shuffler.set_seed(mix(seed, 0))


def applied(function: Callable[[Any], Any], items: Iterator[Any]) -> Iterator[Any]:
    for item in items:
        yield function(item)


def _mapped(pipe: Any, items: Iterator[Any]) -> Iterator[Any]:
    return applied(pipe.fn if pipe.input_col is None else pipe._apply_fn, items)


def _filtered(pipe: Any, items: Iterator[Any]) -> Iterator[Any]:
    keep = pipe.filter_fn if pipe.input_col is None else pipe._apply_filter_fn
    for item in items:
        verdict = keep(item)
        if verdict is True:
            yield item
        elif verdict is False:
            StreamWrapper.close_streams(item)
        else:
            raise ValueError(f"Boolean output is required of filter_fn, but it returned {type(verdict)}.")


def _batched(pipe: Any, items: Iterator[Any]) -> Iterator[Any]:
    size, wrap = pipe.batch_size, pipe.wrapper_class
    while len(batch := list(itertools.islice(items, size))) == size:
        yield wrap(batch)
    if batch and not pipe.drop_last:
        yield wrap(batch)


def _shuffled(pipe: Any, items: Iterator[Any]) -> Iterator[Any]:
    begin_shuffle(pipe)
    if not pipe._enabled:
        yield from items
        return
    size = pipe.buffer_size
    buffer = list(itertools.islice(items, size))
    # The values of `randint(0, size - 1)`, without its three calls.
    draw, bits = pipe._rng.getrandbits, size.bit_length()
    for item in items if len(buffer) == size else ():
        while (slot := draw(bits)) >= size:
            pass
        yield buffer[slot]
        buffer[slot] = item
    for size in range(len(buffer), 0, -1):
        while (slot := draw(size.bit_length())) >= size:
            pass
        yield buffer.pop(slot)


# By exact type, since a subclass may do anything. All read from the attribute `datapipe`.
STAGES: dict[type, Callable[[Any, Iterator[Any]], Iterator[Any]]] = {
    Mapper: _mapped,
    Collator: _mapped,
    Column: _mapped,
    Filter: _filtered,
    Batcher: _batched,
    Shuffler: _shuffled,
}
