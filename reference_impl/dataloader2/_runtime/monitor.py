"""What one process tells the others about its data, so that shards and resumes can be checked."""

from __future__ import annotations

import contextlib
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from dataloader2._core import rng
from dataloader2._core.graph import GENERATORS, name_of, walk
from dataloader2._core.objects import generator_state, reachable, snapshot
from dataloader2._core.protocols import Listing, implements
from dataloader2._core.torch_imports import FileLister
from dataloader2._plan.scopes import Scope
from dataloader2._state.digest import Digest, Row, row_of

# Digests cover the items just before each power of two, so their cost grows with the logarithm of an epoch.
WINDOW = 16
# A column of a dataset identifies its samples if so many of its entries are all different.
_DISTINCT = 128


class Report(NamedTuple):
    """All who report under one key must have seen the same."""

    key: str
    digest: Digest
    source: str
    across_ranks: bool
    slot: str | None = None  # a state keeps the last report of each slot


class Claim(NamedTuple):
    """No two shards should claim one key. If they do, the user is warned."""

    key: str
    warning: str
    across_ranks: bool = False


Reporter = Callable[[Report | Claim], None]


class Monitor:
    def __init__(self, report: Reporter) -> None:
        self._report = report
        self.takes_generators = False  # until a worker asks
        self._generators: dict[int, tuple[str, Any, int, int | None]] = {}

    def stream(self, items: Iterator[Any], scope: Scope, number: int) -> Iterator[Any]:
        """The items of pass `number`, unchanged and not read ahead."""
        return itertools.chain.from_iterable(self._pieces(items, scope, number))

    def _pieces(self, items: Iterator[Any], scope: Scope, number: int) -> Iterator[Iterator[Any]]:
        counter = itertools.count(1)
        counted = itertools.compress(items, counter)
        rows: list[Row] = []

        def recorded(count: int) -> Iterator[Any]:
            for item in itertools.islice(counted, count):
                rows.append(row_of(item))
                if (seen := done + len(rows) - before) == stop:
                    self._send(scope, f"{number}/{seen}", Digest.of(rows), not number and seen <= WINDOW)
                yield item

        done, stop = 0, 1
        while True:
            if stop > WINDOW:
                rows.clear()
                if (gap := stop - WINDOW - done) > 0:
                    yield itertools.islice(counted, gap)
                    done += gap
                    if (seen := _peek(counter)) < done:
                        break
            before = len(rows)
            yield recorded(stop - done)
            if (seen := done + len(rows) - before) < stop:
                break
            done, stop = stop, 2 * stop
        self._send(scope, f"{number}/end", Digest.of(rows, seen))

    def indexed(self, keys: Iterator[Any], data: Any, scope: Scope, number: int) -> Iterator[Any]:
        """A source that is read by index loads no sample for this: its order and lists are compared."""
        head = list(itertools.islice(keys, WINDOW))
        self._send(scope, f"{number}/order", Digest.of([row_of(key) for key in head]))
        if not number:
            self._send(scope, "data", _of_dataset(data), True)
        return itertools.chain(head, keys)

    def listing(self, pipe: Any, scope: Scope) -> None:
        """A folder's names as a whole, since any of them moves the samples that follow it."""
        digest = None
        with contextlib.suppress(Exception):  # reading the pipe reports it in its turn
            names = sorted(str(name).rpartition("/")[2] for name in pipe)
            digest = Digest.of([{"": zlib.crc32(ascii(names).encode()).to_bytes(4)}], len(names))
        if digest is not None:
            self._send(scope, "files", digest, True)

    def _send(self, scope: Scope, place: str, digest: Digest, saved: bool = False) -> None:
        slot = scope.key if saved else None
        self._report(Report(f"{scope.key}/{place}", digest, scope.source, scope.across_ranks, slot))

    def watch_generators(self, root: Any) -> None:
        if not self.takes_generators:
            return
        for path, value in reachable(root):
            if isinstance(value, GENERATORS) and not rng.is_global(value):
                self._generators.setdefault(id(value), (path, value, generator_state(value)[1], None))

    def check_generators(self) -> None:
        """Claim the sequence of each generator that has been used. Call it first after the first item."""
        self.takes_generators = False  # a later epoch's copy of the data is no different
        for key, (path, generator, at_start, sequence) in list(self._generators.items()):
            now, place = generator_state(generator)
            sequence = now if sequence is None else sequence
            self._generators[key] = path, generator, at_start, sequence
            if place != at_start:
                del self._generators[key]
                warning = (
                    f"The generator {path} starts from the same state in several workers, so they all get "
                    "the same random numbers. Use the global generators, which the loader seeds apart, or "
                    "seed this one from get_worker_info().seed in a worker_init_fn."
                )
                self._report(Claim(f"{path}/{sequence}", warning, True))

    def unsplit(self, source: Any, warning: str) -> None:
        """After the user's hooks, which may have given each worker its part of the source in any way."""
        state = zlib.crc32(ascii(snapshot(source, identities=False)).encode())
        self._report(Claim(f"{name_of(source)}/{state}", warning))


def _peek(counter: itertools.count[int]) -> int:
    """How many numbers the counter has given. Its repr is the one way to ask without taking another."""
    return int(repr(counter)[len("count(") : -1]) - 1


def is_lister(pipe: Any) -> bool:
    """Whether the pipe lists folders that are named outright, so that listing them again is harmless."""
    if type(pipe) is not FileLister and not implements(pipe, Listing):
        return False
    roots = walk(pipe)[-1]
    return len(walk(pipe)) <= 3 and isinstance(vars(roots).get("iterable"), list | tuple)


def _of_dataset(data: Any) -> Digest:
    """Its length, and a few entries of each list in it that names every sample, such as `Subset.indices`."""
    length = len(data)
    places = range(0, length, 1 + length // _DISTINCT)
    rows: list[Row] = [{} for _ in places]
    for path, column in reachable(data):
        plain = type(column) in (list, tuple, range) or (
            type(column) in (np.ndarray, torch.Tensor) and column.ndim == 1
        )
        if plain and len(column) == length > 1:
            entries = [row_of(column[place]) for place in places]
            for name in entries[0]:
                values = [entry.get(name) for entry in entries]
                if all(type(value) in (int, str) for value in values) and len(set(values)) == len(values):
                    for row, value in zip(rows, values, strict=True):
                        row[path.removeprefix(type(data).__name__) + name] = value
    return Digest.of(rows, length)
