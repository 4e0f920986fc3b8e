"""What the main process knows of one worker, through all the actors that play it."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dataloader2._executors.multiprocess.pool import Credit
from dataloader2._executors.ray.actor import OUTPUT, Start, unrepeatable
from dataloader2._executors.ray.relay import Actor
from dataloader2._executors.transport.memory import Bytes
from dataloader2._runtime.monitor import Claim, Report
from dataloader2._runtime.runner import EpochSpec
from dataloader2._state.digest import Digest, compare
from dataloader2._state.segments import outputs_of_worker
from dataloader2.error import WorkerError

_NOTHING = Credit(0, 0)


class Buffers(deque[Bytes]):
    """The bytes of the spans in a queue's entries, in their order."""

    def lease(self, offset: int, length: int) -> memoryview:
        return self.popleft().data


class ActorQueue:
    """Credits count from the epoch's start. An actor counts from its own, which is `_base` further on."""

    def __init__(self, number: int, actor: Actor, poll: Callable[[], object]) -> None:
        self.number, self.name = number, f"worker {number}"
        self.entries: deque[Any] = deque()
        self.leases = Buffers()
        self.bytes_per_item = 0
        self.ended = True  # whether all of the epoch has arrived
        self.losses = 0  # of actors, since an item last arrived
        self.has_own_generator = False
        self._poll = poll
        self._received = self._delivered = self._base = _NOTHING
        self._claims: set[Claim] = set()
        self._digests: dict[str, Digest] = {}
        self._digests_of_lost: dict[str, Digest] = {}
        self.adopt(actor)

    def adopt(self, actor: Actor) -> None:
        self.actor, self.since = actor, time.monotonic()
        self._base, self._digests_of_lost = self._received, dict(self._digests)
        self._claims_of_lost = set(self._claims)

    def begin(self) -> None:
        self.clear()
        self.ended, self._digests, self._digests_of_lost = False, {}, {}
        self._received = self._delivered = self._base = _NOTHING

    def clear(self) -> None:
        self.entries.clear()
        self.leases.clear()

    def rest_of(self, epoch: EpochSpec, workers: int, seeks: bool) -> Start:
        """The epoch from the first item that has not arrived, as a resume would reach it."""
        if not seeks or self.has_own_generator:
            return Start(epoch, seeks, self._received.items)
        done = outputs_of_worker(epoch.steps, self.number, workers) + self._received.items
        return Start(replace(epoch, steps=done * workers), seeks)

    def take_in(self, entries: list[Any], made: int, made_bytes: int, buffers: deque[Bytes]) -> None:
        self._received = Credit(self._base.items + made, self._base.shared_bytes + made_bytes)
        self.leases.extend(buffers.popleft() for _ in range(spans_in(entries) if buffers else 0))
        entries.insert(-1, self._received)
        self.entries.extend(entries)
        self.bytes_per_item, self.losses = made_bytes // made, 0

    def give(self, serial: int, credit: Credit) -> None:
        self._delivered = credit
        if not self.ended:
            self.post_credit(serial)
        self._poll()  # so that a lost actor is replaced while there are still items in hand

    def post_credit(self, serial: int) -> None:
        """It is negative while a lost actor's items wait, so that they count against the window."""
        items = self._delivered.items - self._base.items
        self.actor.post_credit(serial, items, self._delivered.shared_bytes - self._base.shared_bytes, ())

    def is_news(self, report: Report | Claim) -> bool:
        """Whether other workers are to be held to it. A replacement is held to the actors before it."""
        if isinstance(report, Claim):
            self.has_own_generator |= report.of_generator
            self._claims.add(report)
            return report not in self._claims_of_lost
        self._digests.setdefault(report.key, report.digest)
        if (earlier := self._digests_of_lost.get(report.key)) is None:
            return not report.key.startswith(OUTPUT)
        difference = compare(report.digest, earlier)
        # Even a difference that may be harmless: no user is there to judge it, as at a resume.
        if difference is not None and not difference.only_folders:
            raise WorkerError(unrepeatable(report.source, difference.what))
        return False


def spans_in(entries: list[Any]) -> int:
    return sum(len(entry[1]) for entry in entries if type(entry) is tuple)
