"""A DataLoader's worker: seeded as torch's is, and sending what a resume needs along with its batches."""

from __future__ import annotations

import pickle
import random
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from dataloader2._core.topology import Topology
from dataloader2._core.torch_imports import IterDataPipe, worker_module
from dataloader2._executors.multiprocess.pusher import Pusher
from dataloader2._executors.transport.channel import Channel, Kind, Message
from dataloader2._executors.transport.collate import collate_into
from dataloader2._executors.transport.failure import Failure
from dataloader2._executors.transport.memory import Blocks
from dataloader2._frontends.dataloader import datapipes, reading, traps
from dataloader2._frontends.dataloader.cursor import (
    END,
    Signal,
    Snapshot,
    is_stateful,
    load_own_state,
    own_state,
)
from dataloader2._frontends.dataloader.options import Recipe
from dataloader2._frontends.dataloader.position import Place
from dataloader2._frontends.generators import Follower, set_globals
from dataloader2._frontends.threads import ThreadedReader
from dataloader2._runtime.monitor import Claim, Monitor

# A stream's state_dict that takes longer is called after only some batches, for a tenth of the time.
_CHEAP_SECONDS = 0.001
_SNAPSHOT_SPACING = 10


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    topology: Topology
    base_seed: int
    init_fn: Callable[[int], None] | None
    prefetch_factor: int | None  # None to run ahead as far as the window allows


class Epoch(NamedTuple):
    shared_seed: int | None
    place: Place | None  # to go on from
    under_way: bool


class Update(NamedTuple):
    """A batch, a `Failure` or a `Signal`, with the fields of this worker's `Place` that it changes."""

    item: Any
    changes: dict[str, Any]


def serve(job: Job, channel: Channel, messages: list[Message], memory: Connection[Any, Any]) -> None:
    worker = _Worker(job, channel, Blocks(memory))
    try:
        worker.run(messages)
    finally:
        worker.close()


class _Worker(Pusher):
    def __init__(self, job: Job, channel: Channel, blocks: Blocks) -> None:
        super().__init__(channel, blocks, job.topology.worker, None, writable=True)
        self._job, self._socket = job, channel.socket
        self._tasks: deque[Any] = deque()
        self._needs_tasks = job.prefetch_factor is not None or not job.recipe.iterable
        self._report = partial(self._outbox.send, Kind.REPORT)
        self._monitor = Monitor(self._report)
        self._place = Place()
        self._started = self._has_resumed = False
        self._start_error: Exception | None = None
        self._reader: ThreadedReader | None = None
        self._bell: Any = socket.socketpair() if job.recipe.threads else ()  # a thread rings when it has read
        to_send = collate_into(blocks, promotes=False)
        self._collate = to_send if job.recipe.collate_fn is default_collate else job.recipe.collate_fn

        seed, number = job.base_seed + job.topology.worker, job.topology.worker
        random.seed(seed)
        torch.manual_seed(seed)
        entropy = [number, job.base_seed & 0xFFFFFFFF, job.base_seed >> 32, 0]
        np.random.seed(np.random.SeedSequence(entropy).generate_state(4))
        self._follower = Follower()
        worker_module._worker_info = traps.WorkerInfo(
            id=number, num_workers=job.topology.workers, seed=seed, dataset=job.recipe.dataset
        )

    def close(self) -> None:
        self._items = None  # which runs the `finally` of a dataset's generator
        if self._reader is not None:
            self._reader.close(wait=True)

    def _handle(self, kind: int, serial: int, *fields: Any) -> None:
        if kind == Kind.TASKS:
            self._tasks.extend(pickle.loads(fields[0]))
            self._blocks.released.extend(fields[1])
            return
        # torch's workers finish their tasks of an abandoned epoch, which moves their generators on.
        while kind == Kind.START and self._tasks and self._items is not None:
            if next(self._items, END) is END:
                break
        if kind == Kind.START:
            self._tasks.clear()
        super()._handle(kind, serial, *fields)

    def _room(self) -> int:
        if (factor := self._job.prefetch_factor) is not None:
            room = min(len(self._tasks), max(1, factor // 4))
        else:
            room = min(len(self._tasks), super()._room()) if self._needs_tasks else super()._room()
        return int(self._read_ahead(self._reader)) if room and self._reader is not None else room

    def _read_ahead(self, reader: ThreadedReader) -> bool:
        """Wait for the next batch. False if a message comes first, which may bring the threads more work."""
        while len(reader) < len(self._tasks) and reader.wants_more:
            reader.add(self._tasks[len(reader)])
        ringing, hearing = self._bell
        while (read := reader.unfinished()) is not None:
            read.add_done_callback(lambda _: ringing.send(b"."))
            if hearing not in wait([hearing, self._socket]):
                return False
            hearing.recv(4096)
        return True

    def _open(self, epoch: Epoch) -> Iterator[Any]:
        job, dataset = self._job, self._job.recipe.dataset
        datapipes.seed(dataset, epoch.shared_seed)
        if not self._started:
            self._started = True
            try:
                datapipes.shard(dataset, job.topology)
                if job.init_fn is not None:
                    job.init_fn(job.topology.worker)
            except Exception as error:
                self._start_error = error
            self._monitor.takes_generators = not isinstance(dataset, IterDataPipe)
            self._monitor.watch_generators(dataset)
        if self._start_error is not None:
            raise self._start_error
        items = self._open_stream(epoch) if job.recipe.iterable else self._open_indexed(epoch.place)
        self._follower.update()
        self._place.generators = self._follower.used
        self._send(Signal.NOTHING)
        return items

    def _open_indexed(self, place: Place | None) -> Iterator[Any]:
        dataset = self._job.recipe.dataset
        if place is not None:
            set_globals(place.generators)
            load_own_state(place.snapshot.state, "source", dataset)
            if not is_stateful(dataset) and (warning := traps.lost_generator(dataset)):
                self._warn(warning)
        self._place = Place(snapshot=Snapshot(state=own_state(dataset)))

        def changes() -> dict[str, Any]:
            return {"snapshot": Snapshot(state=own_state(dataset))}

        if self._reader is not None:
            self._reader.close(wait=True)
        reader = self._reader = reading.threaded(self._job.recipe, self._collate, self._warn)
        if reader is None:
            fetch = reading.by_index(self._job.recipe, self._collate)
        else:
            fetch = reading.guarded(lambda indices: reader.take() if len(reader) else reader.read(indices))
        return self._batches(fetch, changes if is_stateful(dataset) else None)

    def _warn(self, warning: str) -> None:
        for _ in range(2):  # a claim is a warning once it has been made twice
            self._report(Claim(warning, warning))

    def _open_stream(self, epoch: Epoch) -> Iterator[Any]:
        place = epoch.place or Place()
        # A pass that starts over must shuffle as it did at first.
        set_globals(place.opening if epoch.under_way and not place.ended else place.generators)
        self._follower.update()
        self._has_resumed |= epoch.place is not None
        stream = reading.Stream(self._job.recipe, self._collate, self._has_resumed)
        cursor, opening = stream.cursor, self._follower.used
        if epoch.place is not None and (place.snapshot.state is not None or place.ended):
            cursor.restore(place.snapshot._replace(ended=True) if place.ended else place.snapshot)
        if not cursor.ended:
            cursor.open()
        if not place.ended:
            stream.replay(place)
        self._place = Place(0, place.ended, cursor.snapshot(), opening, digest=stream.digest or place.digest)
        duplicates = traps.Duplicates(self._job.recipe.dataset, self._job.init_fn, self._report)
        snapshot_due, costs = 0.0, deque([0.0], maxlen=3)  # one slow call may only have waited for a core

        def changes() -> dict[str, Any]:
            nonlocal snapshot_due
            found: dict[str, Any] = {}
            if stream.digest not in (None, self._place.digest):
                found["digest"] = stream.digest
                duplicates.saw(stream.digest)
            if cursor.ended:
                found["ended"] = True
                duplicates.ended(cursor.count)
            # A replay from an older snapshot would not meet the same random numbers.
            due = cursor.stateful and (
                cursor.ended or self._follower.used or snapshot_due <= time.monotonic()
            )
            if due:
                began = time.monotonic()
                found["snapshot"] = cursor.snapshot()
                costs.append(time.monotonic() - began)
                seconds = min(costs)
                snapshot_due = began + _SNAPSHOT_SPACING * seconds * (seconds > _CHEAP_SECONDS)
            return found

        return self._batches(stream.fetch, changes)

    def _batches(
        self, fetch: Callable[[Any], Any], more: Callable[[], dict[str, Any]] | None
    ) -> Iterator[Any]:
        tasks, follower, place = self._tasks if self._needs_tasks else None, self._follower, self._place
        # No name refers to a batch while it is encoded, or it would be copied out of shared memory.
        box: list[Any] = []
        going = True
        while going:
            try:
                box.append(fetch(None if tasks is None else tasks.popleft()))
            except Exception as error:
                box.append(Failure.of(error, f"DataLoader {self._name}"))
            going, moved = box[0] is not END, follower.update()
            changes = {} if more is None else more()
            if moved:
                changes["generators"] = follower.used
            if changes:
                vars(place).update(changes)
                box.append(Update(box.pop(), changes))
            yield box.pop()

    def _inspect(self) -> None:
        self._monitor.check_generators()

    def _fail(self, error: Exception) -> None:
        """Only this batch is lost, as when the dataset raises."""
        self._send(Failure.of(error, f"DataLoader {self._name}"))

    def _send(self, item: Any) -> None:
        whole = {name: value for name, value in vars(self._place).items() if name != "batches"}
        self._outbox.fill(iter([Update(item, whole)]), 1)
        self._outbox.flush()
