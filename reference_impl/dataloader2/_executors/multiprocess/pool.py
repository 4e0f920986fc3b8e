"""The main process's side of a set of workers: starting them, receiving from them, and stopping them."""

from __future__ import annotations

import multiprocessing
import multiprocessing.util
import select
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dataloader2._core.graph import replace_pipe
from dataloader2._executors.multiprocess import dispatcher, process, worker
from dataloader2._executors.multiprocess.process import Child
from dataloader2._executors.transport.channel import Kind, keep_from_children
from dataloader2._executors.transport.failure import Failure
from dataloader2._executors.transport.leases import Leases
from dataloader2._executors.transport.memory import create_file
from dataloader2._plan.placement import Branch
from dataloader2._plan.settings import Settings
from dataloader2._runtime.monitor import Reporter
from dataloader2._runtime.runner import EpochSpec
from dataloader2.error import WorkerError

# A deadlock is reported only once it has stood this long, since news of its end may be on the way.
_DEADLOCK_GRACE = 1.0
# The stall timeout is for items. A spawned process may need this long for its imports.
_START_ALLOWANCE = 60.0


@dataclass(frozen=True, slots=True)
class Credit:
    """In a queue, precedes the last item of a chunk."""

    items: int
    shared_bytes: int


@dataclass(frozen=True, slots=True)
class End:
    failure: Failure | None


class WorkerQueue:
    """One worker's items that have arrived."""

    def __init__(self, child: Child, leases: Leases) -> None:
        self.child = child
        self.leases = leases
        self.entries: deque[Any] = deque()
        self.credited = 0
        self.idle_at: int | None = None
        self.bytes_per_item = 0

    def give(self, serial: int, credit: Credit) -> None:
        blocks = self.leases.take_released()
        self.credited = credit.items
        self.child.channel.post(Kind.CREDIT, serial, credit.items, credit.shared_bytes, blocks)

    def discard(self, entries: Any) -> None:
        self.leases.released.extend(span[0] for entry in entries if type(entry) is tuple for span in entry[1])


class Pool:
    """Workers that push their items, whatever they run."""

    def __init__(self, timeout: float | None, report: Reporter, grace: float = process.GRACE) -> None:
        self._report, self._grace = report, grace
        self.queues: list[WorkerQueue] = []
        self.serial = 0
        self.as_planned = True
        self._timeout = timeout
        self._children: list[Child] = []
        self._deadlock: tuple[int | None, list[int]] = (None, [])
        self._error: Exception | None = None
        self._paused = False
        self._poll = select.poll()
        self._sources: dict[int, tuple[Child, WorkerQueue | None]] = {}
        # Also runs on collection, and at exit before multiprocessing joins its children; never in a fork.
        self.close = multiprocessing.util.Finalize(
            self, _close, (self._children, self.queues), exitpriority=10
        )

    def add_worker(self, context: Any, serve: Callable[..., None], job: Any, *handles: Any) -> None:
        memory = create_file()
        child = Child(
            context, f"worker process {len(self.queues)}", serve, job, memory, *handles, grace=self._grace
        )
        keep_from_children(memory)
        self._watch(child, WorkerQueue(child, Leases(memory)))

    def restart(self, epochs: Sequence[Any]) -> None:
        """Leave the last epoch, and send each child its description of the next."""
        self.serial += 1
        self._deadlock = (None, [])
        for child, epoch in zip(self._children, epochs, strict=True):
            child.channel.post(Kind.START, self.serial, process.dumps(epoch))
        for queue in self.queues:
            queue.discard(queue.entries)
            queue.entries.clear()
            queue.idle_at = None
            queue.give(self.serial, Credit(0, 0))

    def set_paused(self, paused: bool) -> None:
        self._paused = paused
        for child in self._children if self.close.still_active() else ():
            child.channel.post(Kind.PAUSE, self.serial, paused)

    def forget_error(self) -> None:
        """Once raised, an error refers to the consumer's frames and to the batches in them."""
        self._error = WorkerError("The loader has been shut down.")

    def wait_for(self, queue: WorkerQueue, *others: WorkerQueue) -> None:
        """Block until one of the queues has an entry, or raise what keeps the first from getting one."""
        since = time.monotonic()
        while not (queue.entries or (others and any(other.entries for other in others))):
            if self._error is not None:
                self.listen(0)  # what a worker sent before its end is delivered first
                if not queue.entries:
                    raise self._error
                return
            limit = self._timeout
            if limit is not None and not all(child.ready for child in self._children):
                limit += _START_ALLOWANCE
            starting = limit != self._timeout
            left = None if limit is None else max(0.0, since + limit - time.monotonic())
            if self._is_deadlocked(queue) and (left is None or left > _DEADLOCK_GRACE):
                if not self.listen(_DEADLOCK_GRACE):
                    raise self._overflow(queue)
            elif not self.listen(left):
                if not self._paused:  # a prefetch thread may wait through a pause
                    raise self._stall(queue)
                since = time.monotonic()
            if starting and all(child.ready for child in self._children):
                since = time.monotonic()

    def listen(self, seconds: float | None) -> bool:
        """Take in what any child has sent, and any child's death. False if nothing happened in time."""
        for child in self._children:
            if child.channel.unsent and child.channel.fileno() in self._sources:
                self._poll.modify(child.channel, select.POLLIN | select.POLLOUT)
        events = self._poll.poll(None if seconds is None else seconds * 1000)
        for descriptor, event in events:
            child, queue = self._sources[descriptor]
            if descriptor != child.channel.fileno():
                self._lose(child, descriptor)
                continue
            if event & select.POLLOUT:
                child.channel.flush()
                self._poll.modify(descriptor, select.POLLIN)
            try:
                for message in child.channel.receive(wait=False):
                    self._receive(child, queue, *message)
            except EOFError:
                self._lose(child, descriptor)
        return bool(events)

    def _watch(self, child: Child, queue: WorkerQueue | None) -> None:
        self._children.append(child)
        if queue is not None:
            self.queues.append(queue)
        for descriptor in (child.channel.fileno(), child.process.sentinel):
            self._sources[descriptor] = child, queue
            self._poll.register(descriptor, select.POLLIN)

    def _lose(self, child: Child, descriptor: int) -> None:
        self._poll.unregister(descriptor)
        del self._sources[descriptor]
        self._error = self._error or WorkerError(child.exit_reason())

    def _receive(
        self, child: Child, queue: WorkerQueue | None, kind: int, serial: int | None, *fields: Any
    ) -> None:
        if kind == Kind.READY:
            child.ready = True
        elif serial is None:  # it could not even load its job
            self._error = self._error or fields[0].exception()
        elif serial != self.serial:
            if kind == Kind.ITEMS and queue is not None:
                queue.discard(fields[0])
        elif kind == Kind.REPORT:
            self._report(fields[0])
        elif queue is None:
            self._deadlock = fields[0], fields[1]
        elif kind == Kind.ITEMS:
            entries, made, made_bytes = fields
            entries.insert(-1, Credit(made, made_bytes))
            queue.entries.extend(entries)
            queue.bytes_per_item = made_bytes // made
        elif kind == Kind.END:
            queue.entries.append(End(fields[0]))
        elif kind == Kind.IDLE:
            queue.idle_at = fields[0]
        elif kind == Kind.RESHAPED:
            self.as_planned = False

    def _is_deadlocked(self, queue: WorkerQueue) -> bool:
        full, starving = self._deadlock
        if full is None or self.queues.index(queue) not in starving:
            return False
        return self.queues[full].idle_at == self.queues[full].credited

    def _overflow(self, queue: WorkerQueue) -> BufferError:
        return BufferError(
            f"The dispatching process holds {dispatcher.MAX_BACKLOG} items for worker {self._deadlock[0]}, "
            f"while {queue.child.name} needs yet more to give its next output. Move filters to before "
            "sharding_round_robin_dispatch, so that all workers use items at the same rate."
        )

    def _stall(self, queue: WorkerQueue) -> TimeoutError:
        involved = [queue.child, *self._children[len(self.queues) :]]
        stacks = "\n".join(f"Where {child.name} stands:\n{child.stack()}" for child in involved)
        return TimeoutError(
            f"DataLoader2 timed out: {queue.child.name} gave no item for {self._timeout} seconds.\n{stacks}"
        )


class BranchPool(Pool):
    """The workers of one branch of a graph, and its dispatcher if it has one."""

    def __init__(self, branch: Branch, settings: Settings, report: Reporter) -> None:
        super().__init__(settings.timeout, report)
        try:
            self._start(branch, settings)
        except BaseException:
            self.close()
            raise

    def begin(self, epoch: EpochSpec) -> None:
        epochs = []
        for number in range(len(self._children)):
            behind_dispatcher = number < len(self.queues) < len(self._children)
            seeds = epoch.seeds._for_part(epoch.seeds._part + 2 * behind_dispatcher)
            reset = epoch.iter_reset_fn if number < len(self.queues) else None
            epochs.append(replace(epoch, seeds=seeds, iter_reset_fn=reset))
        self.restart(epochs)

    def _start(self, branch: Branch, settings: Settings) -> None:
        context = multiprocessing.get_context(settings.start_method)
        pipe, dispatched = branch.sink, None
        links: list[tuple[socket.socket, socket.socket]] = []
        try:
            if branch.dispatched is not None:
                dispatched = dispatcher.DispatchedItems()
                pipe = replace_pipe(pipe, branch.dispatched, dispatched)
                links.extend(socket.socketpair() for _ in range(settings.workers))
            for number in range(settings.workers):
                mine = settings.topology.of_worker(number, settings.workers)
                job = worker.WorkerJob(
                    pipe, dispatched, mine, settings.init_fn, settings.reset_fn, settings.window
                )
                self.add_worker(context, worker.serve, job, links[number][0] if links else None)
            if branch.dispatched is not None:
                once = dispatcher.DispatcherJob(
                    branch.dispatched,
                    settings.topology.of_worker(0, settings.workers),
                    settings.reset_fn,
                    not settings.window,
                )
                ends = [end for _, end in links]
                self._watch(Child(context, "dispatching process", dispatcher.serve, once, *ends), None)
        finally:
            if (
                dispatched is not None
            ):  # the children have their copies, and a later pool needs the graph whole
                replace_pipe(pipe, dispatched, branch.dispatched)
            for ours, theirs in links:
                ours.close()
                theirs.close()


def _close(children: list[Child], queues: list[WorkerQueue]) -> None:
    try:
        process.stop(children)
    finally:
        for queue in queues:
            queue.entries.clear()
            queue.leases.close()
