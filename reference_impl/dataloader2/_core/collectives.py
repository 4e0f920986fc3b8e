"""Small exchanges between the data-parallel ranks, on a gloo group that nothing else uses."""

from __future__ import annotations

import contextlib
import ctypes
import logging
import os
import secrets
import time
import weakref
from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from enum import IntEnum
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from dataloader2._core.topology import Topology
from dataloader2.error import PrefetchTimeoutError, RankError

# A wait inside gloo ignores signals, so it is made in slices between which Ctrl-C is seen.
_WAIT_SLICE = timedelta(milliseconds=250)
_FIELDS = 4
QUIET_SECONDS = 10.0  # after which a rank says what it is waiting for
_ALONE = (
    "Every rank must begin each epoch. For a loader that only some ranks read, as in validation on rank 0, "
    "pass distributed=False to from_dataset, or leave out DistributedReadingService."
)

_log = logging.getLogger("dataloader2")
_uses: weakref.WeakKeyDictionary[Any, Counter[str]] = weakref.WeakKeyDictionary()


class Topic(IntEnum):
    """What an exchange is about. All have one size, so that ranks out of step get an error, not garbage."""

    NEW_EPOCH = 0
    NEXT_STEPS = 1
    PAYLOAD = 2


def uses() -> Counter[str]:
    """How often this process has used each name in this job, so that ranks can match their nth uses."""
    return _uses.setdefault(dist.group.WORLD, Counter())


def job_store(name: str) -> Any:
    """A part of the job's key-value store. Unlike a collective, it needs no other rank to take part."""
    return dist.distributed_c10d.PrefixStore(
        f"dataloader2/{name}", dist.distributed_c10d._get_default_store()
    )


def wait_until(done: Callable[[], bool], timeout: float, waiting_for: Callable[[], str] | None) -> bool:
    """False if the time ran out. Ctrl-C ends the wait."""
    began = time.monotonic()
    while not done():
        waited = time.monotonic() - began
        if waited > timeout:
            return False
        if waiting_for is not None and waited > QUIET_SECONDS:
            _log.warning("%s", waiting_for())
            waiting_for = None
        time.sleep(min(0.0005 + waited / 8, 0.25))
    return True


class Ranks:
    """The data-parallel ranks. Creating one is a collective of these alone."""

    def __init__(self, topology: Topology, timeout: float) -> None:
        self.rank, self.world_size = topology.rank, topology.world_size
        self._timeout = timeout
        self._owner = os.getpid()
        self._waiting = False
        self._group: Any = None
        self._epoch_store: Any = None
        self._keys: list[str] = []
        self._shares = 0
        if self.world_size > 1:
            self._connect(topology.group_name)

    def begin_epoch(self, *values: int) -> list[list[int]]:
        """Every rank's values. It also gives the epoch a fresh name in the store, which outlives restarts."""
        rows = self.gather(Topic.NEW_EPOCH, secrets.randbits(62), *values)
        if self.world_size > 1:
            with contextlib.suppress(RuntimeError):
                while self._keys:
                    self._epoch_store.delete_key(self._keys.pop())
            self._epoch_store, self._shares = job_store(f"epoch {rows[0][0]}"), 0
        return [row[1:] for row in rows]

    def first_to_say(self, key: str, text: str) -> str:
        """What the first rank to get here said under this key, in this epoch. It waits for nobody."""
        if self._epoch_store is None:
            return text
        try:
            first: str = self._epoch_store.compare_set(key, "", text).decode()
        except RuntimeError:  # the rank that hosts the store has finished, which `uneven="keep"` allows
            return text
        if first == text:
            self._keys.append(key)
        return first

    def share(self, number: int, timeout: float) -> list[int] | None:
        """Every rank's number, or None if some have not called this in time. That leaves no harm behind."""
        store, key = self._epoch_store, f"shared {self._shares}"
        if store is None:
            return None
        self._shares += 1
        self._keys += [key, f"{key} count"] * (self.rank == 0)
        store.append(key, f"{self.rank}:{number} ")
        store.add(f"{key} count", 1)
        if not wait_until(lambda: store.add(f"{key} count", 0) >= self.world_size, timeout, None):
            return None
        pairs = sorted(tuple(map(int, pair.split(b":"))) for pair in store.get(key).split())
        return [value for _, value in pairs]

    def gather(self, topic: Topic, *values: int) -> list[list[int]]:
        """Every rank's values, in rank order."""
        if self.world_size == 1:
            return [list(values)]
        padding = [0] * (_FIELDS - len(values))
        mine = torch.tensor([topic, *values, *padding], dtype=torch.int64, device="cpu")
        everyone = mine.new_empty(self.world_size, _FIELDS + 1)
        self._wait(self._group.allgather([list(everyone)], [mine]), topic is Topic.NEW_EPOCH)
        rows = everyone.tolist()
        for rank, row in enumerate(rows):
            if row[0] != topic:
                raise RankError(
                    f"Ranks {self.rank} and {rank} are out of step: one began a new epoch while the other "
                    "went on with the last. Leave an epoch at the same step on all ranks."
                )
        return [row[1 : len(values) + 1] for row in rows]

    def broadcast(self, payload: bytes, source: int) -> bytes:
        """The payload of rank `source`."""
        (size,) = self.gather(Topic.PAYLOAD, len(payload))[source]
        buffer = bytearray(payload) if self.rank == source else bytearray(size)
        if size:
            self._wait(self._group.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), source))
        return bytes(buffer)

    def gather_arrays(self, array: Any) -> Any:
        """Every rank's array, stacked. A `gather` must have shown that all come here with one shape."""
        mine = torch.from_numpy(array)
        everyone = mine.new_empty(self.world_size, *mine.shape)
        self._wait(self._group.allgather([list(everyone)], [mine]))
        return everyone.numpy()

    def exchange(self, parcels: dict[int, bytes]) -> bytes:
        """Send each parcel to its rank, and return what came for this one. It too must follow a `gather`."""
        sizes = [len(parcels.get(rank, b"")) for rank in range(self.world_size)]
        incoming = torch.empty(self.world_size, dtype=torch.int64, device="cpu")
        self._wait(self._group.alltoall_base(incoming, torch.tensor(sizes, device="cpu"), [], []))
        sent = np.frombuffer(bytearray().join(parcels[rank] for rank in sorted(parcels)), np.uint8)
        received = torch.empty(int(incoming.sum()), dtype=torch.uint8, device="cpu")
        self._wait(self._group.alltoall_base(received, torch.from_numpy(sent), incoming.tolist(), sizes))
        return received.numpy().tobytes()

    def close(self) -> None:
        group, self._group, self._epoch_store = self._group, None, None
        if group is not None and (self._waiting or self._owner != os.getpid()):
            # Freeing a group joins its threads, which wait for a silent rank or, after a fork, do not exist.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(group))

    def _connect(self, name: str) -> None:
        # Not `new_group`, which every rank of the job must call, and which waits for them deaf to Ctrl-C.
        store = job_store(f"{name}/{uses()[name]}")
        self._meet(store)
        uses()[name] += 1
        try:
            # Longer than our own deadline, which gives the clearer error.
            timeout = timedelta(seconds=self._timeout + 30)
            self._group = dist.ProcessGroupGloo(store, self.rank, self.world_size, timeout)
        except (RuntimeError, AttributeError) as error:
            raise RankError(
                "The loader could not open its gloo group. It needs one, also in an NCCL job, for the "
                "ranks to agree on seeds and steps without a GPU or a collective of the model's. Set "
                f"GLOO_SOCKET_IFNAME to a network interface on which all hosts reach each other: {error}"
            ) from error

    def _meet(self, store: Any) -> None:
        def missing() -> str:
            ranks = [rank for rank in range(self.world_size) if not store.add(f"here {rank}", 0)]
            return self._waiting_for(f"ranks {ranks!s:.80}")

        met = False
        store.add(f"here {self.rank}", 1)
        store.add("here", 1)
        try:
            met = wait_until(lambda: store.add("here", 0) >= self.world_size, self._timeout, missing)
        finally:
            if not met:  # or a rank that comes later would go on to wait inside gloo
                with contextlib.suppress(RuntimeError):
                    store.add("here", -1)
                    store.add(f"here {self.rank}", -1)
        if not met:
            raise self._timed_out(True)

    def _waiting_for(self, whom: str) -> str:
        return f"Rank {self.rank} is waiting for {whom} to begin an epoch of its loader. {_ALONE}"

    def _timed_out(self, at_start: bool) -> Exception:
        error = PrefetchTimeoutError(self._timeout)
        if at_start:
            error.add_note(_ALONE)
        return error

    def _wait(self, work: Any, at_start: bool = False) -> None:
        self._waiting, untold = True, at_start
        began = time.monotonic()
        while not work.is_completed():
            waited = time.monotonic() - began
            if waited > self._timeout:
                raise self._timed_out(at_start)
            if untold and waited > QUIET_SECONDS:
                untold = False
                _log.warning("%s", self._waiting_for("the other ranks"))
            with contextlib.suppress(RuntimeError):
                work.wait(_WAIT_SLICE)
        self._waiting = False
        try:
            work.wait()
        except RuntimeError as error:
            raise RankError(
                f"Rank {self.rank} lost another rank, which has died or shut its loader down: {error}"
            ) from None
