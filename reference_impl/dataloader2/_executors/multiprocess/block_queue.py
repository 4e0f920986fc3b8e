"""Giving each task of a block pipeline to the worker that has the least left to do."""

from __future__ import annotations

from collections import deque
from pickle import loads

from dataloader2._executors.multiprocess.pool import Credit, End, Pool
from dataloader2._executors.transport.channel import Kind
from dataloader2._executors.transport.codec import decode
from dataloader2._runtime.blocks import Block, Task


class WorkerBlockQueue:
    blocks_per_worker = 4  # so that the other workers stay busy while the stream waits for a slow block

    def __init__(self, pool: Pool) -> None:
        self._pool, self._serial = pool, pool.serial
        self._given = [deque[Task]() for _ in pool.queues]  # to each worker, and not yet received
        self._received: dict[Task, Block] = {}

    def submit(self, task: Task) -> None:
        is_open = self._pool.close.still_active()
        if is_open:
            self._pool.listen(0)
        worker = min(range(len(self._given)), key=self._load)
        self._given[worker].append(task)
        if is_open:
            self._pool.queues[worker].child.channel.post(Kind.TASKS, self._serial, task)

    def take(self, task: Task) -> Block:
        if task not in self._received:
            worker = next(number for number, given in enumerate(self._given) if task in given)
            while task not in self._received:
                self._received[self._given[worker].popleft()] = self._receive(worker)
        return self._received.pop(task)

    def _load(self, worker: int) -> tuple[int, int]:
        """The blocks that it has yet to make, and then those that have yet to be received."""
        given, entries = len(self._given[worker]), self._pool.queues[worker].entries
        return given - sum(type(entry) is not Credit for entry in entries), given

    def _receive(self, worker: int) -> Block:
        queue = self._pool.queues[worker]
        self._pool.wait_for(queue)
        entry = queue.entries.popleft()
        if type(entry) is Credit:
            queue.give(self._serial, entry)
            entry = queue.entries.popleft()
        if type(entry) is End:
            assert entry.failure is not None
            raise entry.failure.exception()
        block: Block = loads(entry) if type(entry) is bytes else decode(entry, queue.leases)
        return block
