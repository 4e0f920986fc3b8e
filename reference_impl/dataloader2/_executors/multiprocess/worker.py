"""A worker: runs its copy of a branch and pushes the items for as long as it has credit."""

from __future__ import annotations

import socket
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import torch

from dataloader2._core.graph import ids, inputs, walk
from dataloader2._core.hooks import InitFn, ResetFn
from dataloader2._core.protocols import Seeded, implements, set_paused
from dataloader2._core.topology import Topology
from dataloader2._core.torch_imports import worker_module
from dataloader2._executors.multiprocess.dispatcher import DispatchedItems
from dataloader2._executors.multiprocess.pusher import Pusher
from dataloader2._executors.transport.channel import Channel, Kind, Link, Message
from dataloader2._executors.transport.collate import collate_into
from dataloader2._executors.transport.memory import Blocks
from dataloader2._plan.diagnostics import unsplit_warning
from dataloader2._plan.sharding import WORKERS, shard_over_workers, unsplit_sources, worker_filters
from dataloader2._runtime.blocks import Task
from dataloader2._runtime.runner import EpochSpec, Runner


@dataclass(frozen=True)
class WorkerJob:
    pipe: Any
    dispatched: DispatchedItems | None  # the pipe in it that reads from the dispatcher
    topology: Topology
    init_fn: InitFn | None
    reset_fn: ResetFn | None
    window: int | None


def serve(
    job: WorkerJob,
    channel: Channel,
    messages: list[Message],
    memory: Connection[Any, Any],
    to_dispatcher: socket.socket | None,
) -> None:
    if job.dispatched is not None and to_dispatcher is not None:
        job.dispatched.connect(Channel(to_dispatcher))
    Worker(job, channel, Blocks(memory)).run(messages)


class Worker(Pusher):
    def __init__(self, job: WorkerJob, channel: Link, blocks: Blocks) -> None:
        super().__init__(channel, blocks, job.topology.worker, job.window)
        self._job = job
        self._runner: Runner | None = None
        self._paused = False
        self._tasks: deque[Task] | None = None  # of a block pipeline
        self._idle_at: tuple[int, int] | None = None
        self._collate_last = collate_into(blocks)

    def _room(self) -> int:
        if self._paused:
            return 0
        room, place = super()._room(), (self._serial, self._window.delivered)
        if not room and self._job.dispatched and self._idle_at != place:
            self._idle_at = place
            self._outbox.send(Kind.IDLE, self._window.delivered)
        return room if self._tasks is None else min(room, len(self._tasks))

    def _handle(self, kind: int, serial: int, *fields: Any) -> None:
        if kind == Kind.START:
            self._paused = False
        elif kind == Kind.TASKS and self._tasks is not None:
            self._tasks.extend(fields)
        elif kind == Kind.PAUSE and self._runner is not None:
            self._paused = fields[0]
            set_paused(walk(self._runner.pipe), self._paused)
        super()._handle(kind, serial, *fields)

    def _open(self, epoch: EpochSpec) -> Iterator[Any]:
        job = self._job
        first = self._runner is None
        if self._runner is None:
            self._announce(job.pipe)
            shard_over_workers(job.pipe, job.topology)
            self._runner = Runner(
                job.pipe,
                job.topology,
                job.init_fn,
                job.reset_fn,
                report=partial(self._outbox.send, Kind.REPORT),
                collate_last=self._collate_last,
            )
            self._runner.monitor.takes_generators = True
        if job.dispatched is not None:
            job.dispatched.begin(self._serial)
        if epoch.awaits_tasks:
            self._tasks = deque()
            items = self._runner.make_blocks(epoch, iter(self._tasks.popleft, None))
        else:
            items = self._runner.open(epoch)
        self._announce(self._runner.pipe)
        if first:
            self._watch(self._runner)
        if not self._runner.as_planned:
            self._outbox.send(Kind.RESHAPED)
        return items

    def _watch(self, runner: Runner) -> None:
        """Look for what would make the workers repeat each other."""
        job, sink = self._job, runner.pipe
        shared = ids(walk(*(source for split in worker_filters(sink, 1) for source in inputs(split))))
        for pipe in walk(sink):
            if id(pipe) not in shared and not implements(pipe, Seeded):  # which the loader seeds
                runner.monitor.watch_generators(pipe)
        if job.topology.workers > 1 and (job.init_fn or job.reset_fn):
            for source in unsplit_sources(sink, WORKERS):
                runner.monitor.unsplit(source, unsplit_warning(source, "worker"))

    def _announce(self, pipe: Any) -> None:
        """Make torch's `get_worker_info` answer."""
        topology = self._job.topology
        worker_module._worker_info = worker_module.WorkerInfo(
            id=topology.worker, num_workers=topology.workers, seed=torch.initial_seed(), dataset=pipe
        )

    def _inspect(self) -> None:
        if self._runner is not None:
            self._runner.monitor.check_generators()

    def _end(self, error: Exception | None) -> None:
        super()._end(error)
        if self._job.dispatched is not None:
            self._job.dispatched.decline(self._serial)
