"""The process that runs a graph's first part once, and deals item k to worker `k mod workers`."""

from __future__ import annotations

import contextlib
import pickle
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from dataloader2._core.graph import walk
from dataloader2._core.hooks import ResetFn
from dataloader2._core.protocols import set_paused
from dataloader2._core.topology import Topology
from dataloader2._core.torch_imports import IterDataPipe
from dataloader2._executors.transport.channel import Channel, Kind, Message
from dataloader2._executors.transport.codec import Encoder, Entry
from dataloader2._executors.transport.failure import Failure
from dataloader2._plan.sharding import finish_ranks
from dataloader2._runtime.runner import Runner
from dataloader2.datapipes._base import Unhooked

MAX_BACKLOG = 1000
# Unasked, the dispatcher keeps this many items ready for each worker, within this many bytes in all.
_READ_AHEAD = 32
_READ_AHEAD_BYTES = 32 << 20
_WORK_SLICE = 0.0005


@dataclass(frozen=True)
class DispatcherJob:
    pipe: Any
    topology: Topology
    reset_fn: ResetFn | None
    read_ahead: bool


class DispatchedItems(Unhooked, IterDataPipe[Any]):
    """In a worker's graph, stands for the dispatched part."""

    split_elsewhere = True

    def __init__(self) -> None:
        self._channel: Channel | None = None
        self._serial = 0
        self._opened: int | None = None
        self._asking = threading.Lock()

    def __getstate__(self) -> Any:
        return True

    def __setstate__(self, state: Any) -> None:
        self.__init__()  # type: ignore[misc]

    def connect(self, channel: Channel) -> None:
        self._channel = channel

    def begin(self, serial: int) -> None:
        self._serial = serial

    def decline(self, serial: int) -> None:
        """Tell the dispatcher to keep nothing more for this worker."""
        assert self._channel is not None
        with contextlib.suppress(ConnectionError):
            self._channel.send(Kind.WANT, serial, 0)

    def _open(self) -> Iterator[Any]:
        serial = self._serial
        if self._opened == serial:
            raise RuntimeError(
                "The dispatched items can be read once an epoch, but a pipe in a worker began a second pass. "
                "Put `cycle` before sharding_round_robin_dispatch, or give two readers a `fork` each."
            )
        self._opened = serial
        while True:
            kind, _, content = self._ask(serial)
            if kind == Kind.END:
                break
            for entry in content:
                yield pickle.loads(entry)
        if content is not None:
            raise content.exception()

    def _ask(self, serial: int) -> Message:
        assert self._channel is not None
        with self._asking, contextlib.suppress(EOFError, ConnectionError):
            self._channel.send(Kind.WANT, serial, _READ_AHEAD)
            while not (messages := self._channel.receive(wait=True)):
                pass
            return messages[0]
        # The main process knows how the dispatcher died, so the report is left to it.
        while True:
            threading.Event().wait()


@dataclass
class _Client:
    """What the dispatcher knows of one worker."""

    channel: Channel
    backlog: deque[Entry] = field(default_factory=deque)
    wants: tuple[int, int] | None = None  # serial and count of a request not yet answered
    declined: int = -1  # the serial of an epoch that it has left


def serve(job: DispatcherJob, channel: Channel, messages: list[Message], *links: socket.socket) -> None:
    _Dispatcher(job, channel, [_Client(Channel(link)) for link in links]).run(messages)


class _Dispatcher:
    def __init__(self, job: DispatcherJob, owner: Channel, clients: list[_Client]) -> None:
        self._job = job
        self._owner = owner
        self._clients = clients
        finish_ranks(walk(job.pipe), job.topology)
        self._runner = Runner(
            job.pipe, job.topology, reset_fn=job.reset_fn, report=self._report, shared_rng=True
        )
        self._encoder = Encoder(None)
        self._serial = 0
        self._items: Iterator[Any] | None = None
        self._failure: Failure | None = None
        self._turn = 0
        self._backlog_bytes = 0
        self._deadlock: tuple[int | None, list[int]] = (None, [])

    def run(self, messages: list[Message]) -> None:
        """Ends with EOFError when the owner hangs up."""
        selector = selectors.DefaultSelector()
        selector.register(self._owner, selectors.EVENT_READ)
        for client in self._clients:
            selector.register(client.channel, selectors.EVENT_READ, client)
        while True:
            for message in messages:
                self._handle(*message)
            messages = []
            self._answer()
            until = time.perf_counter() + _WORK_SLICE
            while self._should_deal():
                self._deal()
                if time.perf_counter() > until:
                    break
            self._answer()
            self._report_deadlock()
            for key, _ in selector.select(0 if self._should_deal() else None):
                if key.data is None:
                    messages = self._owner.receive(wait=True)
                else:
                    self._receive(key.data, selector)

    def _handle(self, kind: int, serial: int, content: Any) -> None:
        if kind == Kind.PAUSE:
            set_paused(walk(self._runner.pipe), content)
            return
        self._serial, self._items, self._failure = serial, None, None
        self._turn, self._backlog_bytes, self._deadlock = 0, 0, (None, [])
        for client in self._clients:
            client.backlog.clear()
        try:
            self._items = self._runner.open(pickle.loads(content))
        except Exception as error:
            self._failure = Failure.of(error, "dispatching process")

    def _receive(self, client: _Client, selector: selectors.BaseSelector) -> None:
        try:
            for _, serial, count in client.channel.receive(wait=True):
                if count:
                    client.wants = serial, count
                else:
                    client.declined = serial
        except EOFError:
            selector.unregister(client.channel)

    def _report(self, report: Any) -> None:
        self._owner.send(Kind.REPORT, self._serial, report)

    def _starving(self) -> list[int]:
        return [
            n for n, client in enumerate(self._clients) if client.wants and client.wants[0] == self._serial
        ]

    def _is_full(self, client: _Client) -> bool:
        return len(client.backlog) >= MAX_BACKLOG and client.declined != self._serial

    def _should_deal(self) -> bool:
        client = self._clients[self._turn]
        if self._items is None or self._is_full(client):
            return False
        if any(not self._clients[number].backlog for number in self._starving()):
            return True
        has_room = len(client.backlog) < _READ_AHEAD and self._backlog_bytes < _READ_AHEAD_BYTES
        return self._job.read_ahead and has_room and client.declined != self._serial

    def _deal(self) -> None:
        assert self._items is not None
        client = self._clients[self._turn]
        try:
            entry = self._encoder.encode(next(self._items))
        except Exception as error:
            ended = isinstance(error, StopIteration)
            self._items, self._failure = None, None if ended else Failure.of(error, "dispatching process")
            return
        self._turn = (self._turn + 1) % len(self._clients)
        if client.declined != self._serial:
            client.backlog.append(entry)
            self._backlog_bytes += len(entry)

    def _answer(self) -> None:
        for client in self._clients:
            if client.wants is None or client.wants[0] > self._serial:
                continue
            serial, count = client.wants
            if serial == self._serial and client.backlog:
                entries = [client.backlog.popleft() for _ in range(min(count, len(client.backlog)))]
                self._backlog_bytes -= sum(map(len, entries))
                answer: Message = (Kind.ITEMS, serial, entries)
            elif serial < self._serial:  # not a plain end, which a cache would take for the whole data
                left = RuntimeError("The epoch was left before its end.")
                answer = (Kind.END, serial, Failure.of(left, "dispatching process"))
            elif self._items is None:
                answer = (Kind.END, serial, self._failure)
            else:
                continue
            client.wants = None
            with contextlib.suppress(ConnectionError):
                client.channel.send(*answer)

    def _report_deadlock(self) -> None:
        """Only the main process can tell a worker that is slow from one that waits for the consumer."""
        deadlocked = self._items is not None and self._is_full(self._clients[self._turn]) and self._starving()
        deadlock = (self._turn, self._starving()) if deadlocked else (None, [])
        if deadlock != self._deadlock:
            self._deadlock = deadlock
            self._owner.send(Kind.DEADLOCK, self._serial, *deadlock)
