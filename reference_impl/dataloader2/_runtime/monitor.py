"""What one process tells the others about its data, so that shards and resumes can be checked."""

from __future__ import annotations

import contextlib
import itertools
import os
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dataloader2._core import rng
from dataloader2._core.graph import GENERATORS, name_of, walk
from dataloader2._core.objects import generator_state, reachable, snapshot, uses_own_generator
from dataloader2._core.protocols import Listing, implements
from dataloader2._core.torch_imports import FileLister
from dataloader2._plan.scopes import Scope
from dataloader2._state.datasets import digest_of_bounds, digest_of_dataset
from dataloader2._state.digest import Digest, Row, row_of

# Digests cover the items just before each power of two, so their cost grows with the logarithm of an epoch.
WINDOW = 16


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
    of_generator: bool = False  # which neither another rank nor a later worker should claim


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
        noisy = scope.threaded

        def recorded(count: int) -> Iterator[Any]:
            nonlocal noisy
            generators = None if noisy else rng.snapshot()
            for item in itertools.islice(counted, count):
                rows.append(row_of(item))
                plain = type(item) in (int, str)  # nothing excuses a difference in these
                if generators is not None and not plain:
                    noisy = rng.snapshot() != generators or (not done and uses_own_generator(items))
                if (seen := done + len(rows) - before) == stop:
                    digest = Digest.of(rows, noisy=noisy)
                    self._send(scope, f"{number}/{seen}", digest, not number and seen <= WINDOW)
                yield item
                generators = None if noisy or plain else rng.snapshot()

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
        self._send(scope, f"{number}/end", Digest.of(rows, seen, noisy=noisy))

    def indexed(self, keys: Iterator[Any], data: Any, scope: Scope, number: int) -> Iterator[Any]:
        """A source that is read by index loads no sample for this: its order and lists are compared."""
        head = list(itertools.islice(keys, WINDOW))
        self._send(scope, f"{number}/order", Digest.of([row_of(key) for key in head]))
        if not number:
            self._send(scope, "data", digest_of_dataset(data), True)
            if scope.across_ranks and (bounds := digest_of_bounds(data)) is not None:
                self._send(scope, "bounds", bounds)
        return itertools.chain(head, keys)

    def listing(self, pipe: Any, filters: list[Callable[[Any], Any]], scope: Scope) -> None:
        """A folder's names as a whole, since any of them moves the samples that follow it."""

        def kept() -> list[str]:
            rng.seed_globals(0)
            return sorted(str(name) for name in pipe if all(keep(name) for keep in filters))

        digest = None
        with contextlib.suppress(Exception):  # reading the pipe reports it in its turn
            paths = rng.PrivateRNG().run(kept)
            root = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071, since these may be URLs
            names = ascii([path[root:] for path in paths])
            digest = Digest.of([{"": zlib.crc32(names.encode()).to_bytes(4)}], len(paths))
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
                    f"The generator {path} starts from the same state in several workers or epochs, so "
                    "they all get the same random numbers. Use the global generators, which the loader seeds "
                    "apart, or seed this one from get_worker_info().seed in a worker_init_fn."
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
