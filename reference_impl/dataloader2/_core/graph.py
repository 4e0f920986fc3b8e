"""Walking, rewiring and copying a graph by its attributes, without pickling its data or functions."""

from __future__ import annotations

import copy
import inspect
import random
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from types import MethodType
from typing import Any

import numpy as np
import torch

from dataloader2._core.torch_imports import DataPipeGraph, IterDataPipe, MapDataPipe

_PIPES = (IterDataPipe, MapDataPipe)
_CONTAINERS = (list, tuple, dict, set, frozenset, deque)
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
# A longer container is taken for data, and not searched, unless its first member holds a pipe.
_SHORT = 64
_DEPTH = 3
# Attributes in which the built-in sources keep the user's data.
_DATA = {"iterable", "sequence", "indices", "_shuffled_indices"}


def is_pipe(value: Any) -> bool:
    # Not isinstance: the pipes' abstract bases make that slow.
    bases = type(value).__mro__
    return _PIPES[0] in bases or _PIPES[1] in bases


def _pipes_in(value: Any, depth: int = _DEPTH) -> Iterator[Any]:
    if is_pipe(value):
        yield value
    elif depth and isinstance(value, _CONTAINERS):
        members = value.values() if isinstance(value, dict) else value
        if len(members) > _SHORT and next(_pipes_in(next(iter(members)), depth - 1), None) is None:
            return
        for member in tuple(members):
            yield from _pipes_in(member, depth - 1)


def unique(pipes: Iterable[Any]) -> list[Any]:
    return list({id(pipe): pipe for pipe in pipes}.values())


def inputs(pipe: Any) -> list[Any]:
    """The pipes that `pipe` reads from."""
    found = (source for value in tuple(vars(pipe).values()) for source in _pipes_in(value))
    return unique(source for source in found if source is not pipe)


def read_twice(sink: Any) -> list[Any]:
    """The pipes that are an input more than once, of one consumer or of several."""
    values = [value for pipe in walk(sink) for value in tuple(vars(pipe).values())]
    sources = [source for value in values for source in _pipes_in(value)]
    readers = Counter(map(id, sources))
    return unique(source for source in sources if readers[id(source)] > 1)


def walk(*sinks: Any, inputs_of: Callable[[Any], Iterable[Any]] = inputs) -> list[Any]:
    """The sinks and all upstream of them, breadth first, each once."""
    order = unique(sinks)
    seen = {id(pipe) for pipe in order}
    for pipe in order:
        for source in inputs_of(pipe):
            if id(source) not in seen:
                seen.add(id(source))
                order.append(source)
    return order


def ids(pipes: Iterable[Any]) -> set[int]:
    return {id(pipe) for pipe in pipes}


def as_graph(sink: Any) -> DataPipeGraph:
    """What `traverse_dps` gives."""
    pipes = walk(sink)
    upstream: dict[int, DataPipeGraph] = {id(pipe): {} for pipe in pipes}
    for pipe in pipes:
        upstream[id(pipe)].update({id(source): (source, upstream[id(source)]) for source in inputs(pipe)})
    return {id(sink): (sink, upstream[id(sink)])}


def name_of(pipe: Any) -> str:
    name = type(pipe).__name__
    return name.removesuffix("IterDataPipe") or name


def _swapped(value: Any, swap: Callable[[Any], Any], depth: int = _DEPTH) -> Any:
    if is_pipe(value):
        return swap(value)
    if next(_pipes_in(value, depth), None) is None:
        return value
    if isinstance(value, dict):
        mapping = copy.copy(value)
        mapping.update({key: _swapped(member, swap, depth - 1) for key, member in value.items()})
        return mapping
    members = [_swapped(member, swap, depth - 1) for member in value]
    return type(value)(*members) if hasattr(value, "_fields") else type(value)(members)


def rewire(pipe: Any, swap: Callable[[Any], Any]) -> None:
    """Make `pipe` read from `swap(source)` in place of each source."""
    attributes = vars(pipe)
    attributes.update({name: _swapped(value, swap) for name, value in attributes.items()})


def replace_pipe(sink: Any, old: Any, new: Any) -> Any:
    """Put `new` where `old` is, in place, and return the sink. `new` may read from `old`."""
    if sink is old:
        return new
    inside_new = ids(walk(new))
    for pipe in walk(sink):
        if id(pipe) not in inside_new:
            rewire(pipe, lambda source: new if source is old else source)
    return sink


def _copy_pipe(pipe: Any) -> Any:
    built_in = type(pipe).__module__.startswith(("torch.", "dataloader2."))
    twin = copy.copy(pipe)
    attributes = vars(twin)
    if built_in:  # some drop attributes from their state, such as an attached `is_replicable`
        attributes.update({name: value for name, value in vars(pipe).items() if name not in attributes})
    for name, value in attributes.items():
        if isinstance(value, list | dict | set | deque) and not (built_in and name in _DATA):
            attributes[name] = copy.copy(value)
        elif isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom):
            attributes[name] = value if value is torch.default_generator else copy.deepcopy(value)
        elif inspect.ismethod(value) and value.__self__ is pipe:
            attributes[name] = MethodType(value.__func__, twin)
    return twin


def copy_graph(sink: Any) -> Any:
    """A graph of new pipes, which can be sharded and seeded apart, over the same data and functions."""
    twins = {id(pipe): _copy_pipe(pipe) for pipe in walk(sink)}
    for twin in twins.values():
        rewire(twin, lambda source: twins.get(id(source), source))
    return twins[id(sink)]
