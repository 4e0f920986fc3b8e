"""The workers' items in one stream: in rounds, one from each worker, whatever their speed."""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pickle import loads
from typing import Any, Protocol

from dataloader2._core.graph import walk
from dataloader2._core.objects import snapshot
from dataloader2._executors.base import BlockQueue, Executor
from dataloader2._executors.multiprocess.block_queue import WorkerBlockQueue
from dataloader2._executors.multiprocess.pool import BranchPool, Credit, End
from dataloader2._executors.transport.codec import Lender, decode
from dataloader2._plan.placement import Branch
from dataloader2._plan.settings import Settings
from dataloader2._runtime.monitor import Reporter
from dataloader2._runtime.runner import EpochSpec

# Ranks that agree on several steps at once hold that many items, within this many bytes.
_HELD_ITEMS = 256
_HELD_BYTES = 4 << 20


class Arrivals(Protocol):
    """One worker's items in the main process."""

    entries: deque[Any]
    bytes_per_item: int

    @property
    def leases(self) -> Lender: ...

    def give(self, serial: int, credit: Credit) -> None: ...


class Workers(Protocol):
    """The workers of one branch, wherever they run. `Pool` describes the members."""

    serial: int
    as_planned: bool

    @property
    def queues(self) -> Sequence[Arrivals]: ...

    def begin(self, epoch: EpochSpec) -> None: ...

    def wait_for(self, queue: Any) -> None: ...

    def listen(self, seconds: float | None) -> bool: ...

    def set_paused(self, paused: bool) -> None: ...

    def forget_error(self) -> None: ...

    def close(self) -> object: ...


class PoolExecutor(Executor):
    def __init__(self, branch: Branch, settings: Settings, report: Reporter) -> None:
        self._branch, self._settings, self._report = branch, settings, report
        self._start_workers()
        main, workers = settings.main_prefetch, settings.worker_prefetch
        self._most_held = main if main is not None else _HELD_ITEMS if workers is None else 0
        self._turn: list[Arrivals] = []  # the queues still to come in this round, last first
        self._live: list[Arrivals] = []

    def start(self, epoch: EpochSpec) -> Iterator[Any]:
        # Workers hold copies, so only new ones see a change such as a dataset's own `set_epoch`.
        if self._closed:
            self._start_workers()
        elif self._pool.serial and self.stale:
            self._renew()
        self._pool.begin(epoch)
        self._live = list(self._pool.queues[::-1])
        self._turn = self._live[: len(self._live) - epoch.steps % len(self._live)]
        return _rounds(self._pool, self._live, self._turn, self._pool.serial)

    @property
    def as_planned(self) -> bool:
        return self._pool.as_planned

    @property
    def stale(self) -> bool:
        return self._graph != self._snapshot()

    def has_ready(self, held: int, since: float) -> bool:
        if held >= self._most_held or not self._live:
            return False
        queue = self._turn[-1] if self._turn else self._live[-1]
        if not queue.entries:
            self._pool.listen(0)
        ready = bool(queue.entries) and type(queue.entries[0]) is not End
        return ready and held * queue.bytes_per_item < _HELD_BYTES

    def set_paused(self, paused: bool) -> None:
        self._pool.set_paused(paused)

    def close(self) -> None:
        self._closed = True
        self._pool.close()
        self._pool.forget_error()

    @abstractmethod
    def _new_pool(self) -> Workers: ...

    def _renew(self) -> None:
        """Give the workers the graph as it is now."""
        self.close()
        self._start_workers()

    def _start_workers(self) -> None:
        self._pool = self._new_pool()
        self._graph, self._closed = self._snapshot(), False

    def _snapshot(self) -> list[Any]:
        return [snapshot(pipe) for pipe in walk(self._branch.sink)]


class MultiprocessExecutor(PoolExecutor):
    def start_blocks(self, epoch: EpochSpec) -> BlockQueue:
        self.start(replace(epoch, awaits_tasks=True))
        assert isinstance(self._pool, BranchPool)
        return WorkerBlockQueue(self._pool)

    def _new_pool(self) -> Workers:
        return BranchPool(self._branch, self._settings, self._report)


def _rounds(pool: Workers, live: list[Arrivals], turn: list[Arrivals], serial: int) -> Iterator[Any]:
    while live:
        while turn:
            queue = turn.pop()
            if not queue.entries:
                pool.wait_for(queue)
            entry = queue.entries.popleft()
            if type(entry) is Credit:
                queue.give(serial, entry)
                entry = queue.entries.popleft()
            if type(entry) is bytes:
                yield loads(entry)
            elif type(entry) is not End:
                yield decode(entry, queue.leases)
            elif entry.failure is None:
                live.remove(queue)
            else:
                raise entry.failure.exception()
        turn += live
