"""The workers' items in one stream: in rounds, one from each worker, whatever their speed."""

from __future__ import annotations

from collections.abc import Iterator
from pickle import loads
from typing import Any

from dataloader2._torch import IterDataPipe
from dataloader2.datapipes._base import Unhooked
from dataloader2.workers.codec import decode
from dataloader2.workers.pool import Credit, End, Lane, Pool

# Ranks that agree on several steps at once hold that many items, within this many bytes.
_HELD_BYTES = 4 << 20


class Merged(Unhooked, IterDataPipe[Any]):
    """In the main process's graph, stands for a branch that runs in workers."""

    stands_for_split = True

    def __init__(self, pool: Pool, *, precedes_ranks_split: bool) -> None:
        self.pool = pool
        self.precedes_ranks_split = precedes_ranks_split
        self.first_step = 0
        self._turn: list[Lane] = []  # the lanes still to come in this round, last first
        self._live: list[Lane] = []
        self._opened = 0

    def pause(self) -> None:
        self.pool.set_paused(True)

    def resume(self) -> None:
        self.pool.set_paused(False)

    def has_ready(self, held: int) -> bool:
        """Whether the next item has arrived, and is small enough to hold beside `held` others."""
        if not self._live:
            return False
        lane = self._turn[-1] if self._turn else self._live[-1]
        if not lane.entries:
            self.pool.listen(0)
        return (
            bool(lane.entries)
            and type(lane.entries[0]) is not End
            and held * lane.bytes_per_item < _HELD_BYTES
        )

    def _open(self) -> Iterator[Any]:
        if self._opened == self.pool.serial:
            raise RuntimeError(
                "The workers' items can be read once an epoch, but a pipe in the main process began a second "
                "pass. Put `cycle` before the pipe that is not replicable."
            )
        self._opened = self.pool.serial
        self._live = self.pool.lanes[::-1]
        self._turn = self._live[: len(self._live) - self.first_step % len(self._live)]
        return self._rounds(self._live, self._turn, self.pool.serial)

    def _rounds(self, live: list[Lane], turn: list[Lane], serial: int) -> Iterator[Any]:
        pool = self.pool
        while live:
            while turn:
                lane = turn.pop()
                if not lane.entries:
                    pool.wait_for(lane)
                entry = lane.entries.popleft()
                if type(entry) is Credit:
                    lane.give(serial, entry)
                    entry = lane.entries.popleft()
                if type(entry) is bytes:
                    yield loads(entry)
                elif type(entry) is not End:
                    yield decode(entry, lane.leases)
                elif entry.failure is None:
                    live.remove(lane)
                else:
                    raise entry.failure.exception()
            turn += live
