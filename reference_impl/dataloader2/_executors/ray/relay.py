"""The calls to actors. A thread fetches their answers, so that batches travel while the trainer works."""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

import numpy as np
import ray

from dataloader2._executors.ray.actor import DataLoader2Worker
from dataloader2._executors.ray.cluster import Cluster
from dataloader2._executors.transport.channel import Kind, Message
from dataloader2._executors.transport.memory import Bytes

_ALIGNMENT = 64  # as torch's own, since a BLAS may round otherwise on unaligned input
_STACK_SECONDS = 2.0
_CLOSE_SECONDS = 5.0

Answer = tuple[list[Message], deque[Bytes]]


class Actor:
    """The main process's handle on one actor. What it says, or the error of a call, goes to the relay."""

    def __init__(self, relay: Relay, handle: Any) -> None:
        self.handle = handle
        self.place: str | None = None  # its process and host, once it has loaded the graph
        self._relay = relay
        self._numbers = itertools.count()
        self._credit = deque[Message](maxlen=1)

    def post(self, kind: Kind, *fields: Any) -> None:
        self._relay.call(self, "post", next(self._numbers), int(kind), *fields)

    def post_credit(self, *fields: Any) -> None:
        """Left to the relay's thread, which sends only the latest of those that have gathered."""
        self._credit.append(fields)
        self._relay.later(self._send_credit)

    def _send_credit(self) -> None:
        if self._credit:
            self.post(Kind.CREDIT, *self._credit.pop())

    def stack(self) -> str:
        with contextlib.suppress(ray.exceptions.RayError):
            return str(ray.get(self.handle.stack.remote(), timeout=_STACK_SECONDS))
        return "It does not answer: it is stopped, out of reach, or in a call that holds the GIL."


class Relay:
    """Its thread waits on a queue and never inside Ray, which ends a process that does so at shutdown."""

    def __init__(self, cluster: Cluster) -> None:
        self.news = SimpleQueue[tuple[Actor, Answer | BaseException] | None]()  # None at the close
        self._cluster = cluster
        self._actors: set[Actor] = set()
        self._work = SimpleQueue[Callable[[], None] | None]()
        self._owner = os.getpid()
        self._thread = threading.Thread(target=self._run, name="dataloader2 relay", daemon=True)
        self._thread.start()
        _open.add(self)

    def start(self, options: Mapping[str, Any], *args: Any) -> Actor:
        actor = Actor(self, _actor_class().options(**options, max_concurrency=2).remote(*args))
        self._actors.add(actor)
        self.call(actor, "collect")
        return actor

    def call(self, actor: Actor, method: str, *args: Any) -> None:
        def answered(future: Future[Any]) -> None:  # on a thread of Ray's, which must not be held up
            if method == "collect" or future.exception() is not None:
                self._work.put(functools.partial(self._pass_on, actor, future))

        if actor not in self._actors:
            return
        try:
            if not ray.is_initialized():  # or the call would start a cluster
                raise ConnectionError("Ray has been shut down.")
            getattr(actor.handle, method).remote(*args).future().add_done_callback(answered)
        except Exception as error:
            self.news.put((actor, error))

    def later(self, work: Callable[[], None]) -> None:
        self._work.put(work)

    def dismiss(self, actor: Actor) -> None:
        self.later(functools.partial(self._kill, actor))

    def close(self) -> None:
        """The thread does the killing, since a garbage collection may call this inside Ray."""
        if self._owner == os.getpid():
            self._work.put(None)
            self.news.put(None)
            if threading.current_thread() is not self._thread:
                self._thread.join(_CLOSE_SECONDS)

    def _run(self) -> None:
        while (work := self._work.get()) is not None:
            work()
            del work  # it holds an object in Ray's store
        for actor in list(self._actors):
            self._kill(actor)

    def _pass_on(self, actor: Actor, future: Future[Any]) -> None:
        try:
            messages, buffers = future.result()
            self.news.put((actor, (messages, deque(map(_copy, buffers)))))
        except Exception as error:
            self.news.put((actor, error.with_traceback(None)))
        else:
            self.call(actor, "collect")

    def _kill(self, actor: Actor) -> None:
        self._actors.discard(actor)
        with contextlib.suppress(Exception):  # it goes with its cluster or its handle in any case
            if self._cluster.connected:
                ray.kill(actor.handle)
        actor.handle = None


@functools.cache
def _actor_class() -> Any:
    return ray.remote(DataLoader2Worker)


def _copy(buffer: Bytes) -> Bytes:
    """Ray's objects are read-only, and a batch that is kept would fill its store."""
    memory = np.empty(len(buffer) + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    copy = memory[start : start + len(buffer)]
    copy[:] = buffer
    return copy


_open = weakref.WeakSet[Relay]()


@atexit.register
def _close_all() -> None:
    """Registered after Ray's own handler, and so run before it."""
    for relay in list(_open):
        relay.close()
