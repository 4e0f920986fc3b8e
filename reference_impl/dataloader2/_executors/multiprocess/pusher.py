"""The loop of every worker: make items and push them for as long as there is credit."""

from __future__ import annotations

import pickle
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from dataloader2._executors.transport.channel import Kind, Link, Message
from dataloader2._executors.transport.codec import Encoder
from dataloader2._executors.transport.failure import Failure
from dataloader2._executors.transport.memory import Blocks
from dataloader2._executors.transport.outbox import Outbox
from dataloader2._executors.transport.window import LOCAL, Window


class Pusher(ABC):
    _pace = LOCAL

    def __init__(
        self, channel: Link, blocks: Blocks, number: int, window: int | None, writable: bool = False
    ) -> None:
        self._channel = channel
        self._blocks = blocks
        self._name = f"worker process {number}"
        self._outbox = Outbox(channel, Encoder(blocks, writable), self._pace.max_age)
        self._window = Window(window, self._pace)
        self._items: Iterator[Any] | None = None
        self._serial = 0
        self._chunks = 0

    def run(self, messages: list[Message]) -> None:
        """Ends with EOFError when the owner hangs up."""
        while True:
            for message in messages:
                self._handle(*message)
            items = self._items
            room = 0 if items is None else self._room()
            if items is not None and room:
                self._make_chunk(items, room)
            del items
            messages = self._channel.receive(wait=not room)

    @abstractmethod
    def _open(self, epoch: Any) -> Iterator[Any]:
        """The items of the epoch that the owner has described."""

    @abstractmethod
    def _inspect(self) -> None:
        """Called after the first chunk, and then ever more seldom."""

    def _room(self) -> int:
        return self._window.room(self._outbox.made, self._outbox.made_bytes)

    def _handle(self, kind: int, serial: int, *fields: Any) -> None:
        if kind == Kind.CREDIT:
            delivered, delivered_bytes, released = fields
            self._blocks.released.extend(released)
            if serial == self._serial:
                self._window.delivered, self._window.delivered_bytes = delivered, delivered_bytes
        elif kind == Kind.START:
            self._serial, self._items = serial, None
            self._window.delivered = self._window.delivered_bytes = 0
            self._outbox.begin(serial)
            try:
                self._items = self._open(pickle.loads(fields[0]))
            except Exception as error:
                self._end(error)

    def _make_chunk(self, items: Iterator[Any], room: int) -> None:
        outbox = self._outbox
        made, made_bytes, began = outbox.made, outbox.made_bytes, time.perf_counter()
        try:
            more = outbox.fill(items, room)
        except Exception as error:
            self._fail(error)
            return
        seconds = time.perf_counter() - began
        self._chunks += 1
        if not self._chunks & (self._chunks - 1):
            self._inspect()
        outbox.flush()
        self._window.observe(outbox.made - made, seconds, outbox.made_bytes - made_bytes)
        if not more:
            self._end(None)

    def _fail(self, error: Exception) -> None:
        """An item could not be made or encoded."""
        self._end(error)

    def _end(self, error: Exception | None) -> None:
        self._items = None
        self._outbox.flush()
        self._outbox.send(Kind.END, None if error is None else Failure.of(error, self._name))
