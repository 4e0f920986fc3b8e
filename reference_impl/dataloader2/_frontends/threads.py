"""Reading a map-style dataset on threads, into the batches that reading it in order would give.

Threads would take random numbers in any order, and one that seeds a generator would disturb the others. So
reads that turn out to have used a generator are thrown away, and made again in order.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from torch.utils.data import StackDataset, Subset

from dataloader2._frontends.generators import (
    GLOBALS,
    States,
    held_generators,
    set_globals,
    set_state,
    state_of,
)
from dataloader2.reading_service._base import checked_count

# Threads come back after so many batches without a random number, since it may have been a retry's jitter.
_BATCHES_IN_ORDER = 100
_USES_GENERATOR = (
    "{} takes random numbers from {} as it is read, so num_threads has no effect: on threads they would not "
    "repeat. Let __getitem__ only read, and move the random transforms into collate_fn."
)


def check(dataset: Any, num_threads: int, *, iterable: bool) -> None:
    checked_count("num_threads", num_threads)
    if num_threads and iterable:
        raise ValueError(
            f"num_threads overlaps reads by index, but {type(dataset).__name__} can only be read in order. "
            "Leave it out, and use more workers."
        )


@dataclass
class _Batch:
    read: Callable[[Any], Any]
    keys: list[Any]
    whole: bool  # whether its one read gives all that is collated
    seeded: States  # the global generators that it is to meet, if they are seeded anew for it
    reads: list[Future[Any]] | None = None


class ThreadedReader:
    """Batches are added ahead of time and taken in the same order. `collate` runs in the taking thread."""

    def __init__(
        self,
        dataset: Any,
        threads: int,
        batched: bool,
        collate: Callable[[Any], Any],
        collate_may_draw: bool,
        warn: Callable[[str], None],
    ) -> None:
        self._dataset, self._threads, self._batched = dataset, threads, batched
        self._collate, self._collate_may_draw, self._warn = collate, collate_may_draw, warn
        self._at_once = batched and _reads_at_once(dataset)
        self._pool = ThreadPoolExecutor(threads, "read")
        self._queue: deque[_Batch] = deque()
        self._generators = GLOBALS | held_generators(dataset)
        self._expected: States = {}  # the generators, unless a read on a thread has used one
        self._in_order = 0  # how many batches are still to be read without threads
        self._has_read = self._has_warned = False

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def wants_more(self) -> bool:
        """Whether the threads would run out of work while the first batch is being collated."""
        if not self._queue or self._in_order:
            return not self._queue
        return sum(len(batch.keys) for batch in self._queue) - len(self._queue[0].keys) < self._threads

    def add(self, indices: Any, seeded: States | None = None) -> None:
        whole = self._at_once or not self._batched or not isinstance(indices, Iterable)
        read = self._read_batch if whole and self._batched else self._dataset.__getitem__
        self._queue.append(_Batch(read, [indices] if whole else list(indices), whole, seeded or {}))
        self._submit()

    def unfinished(self) -> Future[Any] | None:
        """A read for which `take` would wait."""
        self._submit()
        return next((read for read in reversed(self._queue[0].reads or ()) if not read.done()), None)

    def take(self) -> Any:
        self._submit()
        if self._queue[0].reads is not None:
            wait(self._queue[0].reads)
            if self._states() != self._expected:
                self._undo()
        batch = self._queue.popleft()
        set_globals(batch.seeded)
        self._expected |= batch.seeded
        samples = self._read_in_order(batch) if batch.reads is None else [r.result() for r in batch.reads]
        try:
            return self._collate(samples[0] if batch.whole else samples)
        finally:
            if self._collate_may_draw and self._queue:
                self._expected = self._states()

    def read(self, indices: Any) -> Any:
        """One batch, with no thread at work afterwards."""
        self._queue.clear()  # of what Ctrl-C has left there
        self.add(indices)
        return self.take()

    def close(self, *, wait: bool) -> None:
        self._pool.shutdown(wait, cancel_futures=True)

    def _submit(self) -> None:
        for number, batch in enumerate(() if self._in_order else self._queue):
            if batch.reads is not None:
                continue
            if not number:
                self._expected = self._states()
            batch.reads = []
            for key in batch.keys:
                batch.reads.append(self._pool.submit(batch.read, key))
                if not self._has_read:  # many datasets open their files at the first read
                    self._has_read = bool(wait(batch.reads))

    def _undo(self) -> None:
        reads = [read for batch in self._queue for read in batch.reads or ()]
        wait([read for read in reads if not read.cancel()])
        for batch in self._queue:
            batch.reads = None
        for name, state in self._expected.items():
            set_state(self._generators[name], state)

    def _read_batch(self, indices: Any) -> Any:
        return self._dataset.__getitems__(indices) if self._at_once else [self._dataset[i] for i in indices]

    def _read_in_order(self, batch: _Batch) -> list[Any]:
        before = self._states()
        samples = [batch.read(key) for key in batch.keys]
        used = [name for name, state in self._states().items() if state != before[name]]
        self._in_order = _BATCHES_IN_ORDER if used else max(0, self._in_order - 1)
        if used and not self._has_warned:
            self._has_warned = True
            self._warn(_USES_GENERATOR.format(type(self._dataset).__name__, used[0]))
        return samples

    def _states(self) -> States:
        return {name: state_of(generator) for name, generator in self._generators.items()}


def _reads_at_once(dataset: Any) -> bool:
    """torch's wrappers have a `__getitems__` even where it only loops over the indices."""
    if type(dataset) is Subset:
        return _reads_at_once(dataset.dataset)
    if type(dataset) is StackDataset:
        parts = dataset.datasets
        return any(map(_reads_at_once, parts.values() if isinstance(parts, dict) else parts))
    return bool(getattr(dataset, "__getitems__", None))
