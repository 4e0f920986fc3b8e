"""Small exchanges between ranks, on a gloo group that nothing else uses."""

from __future__ import annotations

import contextlib
import ctypes
import os
import time
from datetime import timedelta
from enum import IntEnum
from typing import Any

import torch
import torch.distributed as dist

from dataloader2._core.topology import Topology, group_exists
from dataloader2.error import PrefetchTimeoutError, RankError

# A wait inside gloo ignores signals, so it is made in slices between which Ctrl-C is seen.
_WAIT_SLICE = timedelta(milliseconds=250)
_FIELDS = 4


class Topic(IntEnum):
    """What an exchange is about. All have one size, so that ranks out of step get an error, not garbage."""

    NEW_EPOCH = 0
    NEXT_STEPS = 1
    PAYLOAD = 2


class Ranks:
    """All ranks of the job. Creating one is a collective."""

    def __init__(self, topology: Topology, timeout: float) -> None:
        self.rank, self.world_size = topology.rank, topology.world_size
        self._timeout = timeout
        self._owner = os.getpid()
        self._waiting = False
        self._group: Any = None
        if self.world_size > 1:
            # Longer than our own deadline, which gives the clearer error.
            self._group = dist.new_group(backend="gloo", timeout=timedelta(seconds=timeout + 30))

    def gather(self, topic: Topic, *values: int) -> list[list[int]]:
        """Every rank's values, in rank order."""
        if self.world_size == 1:
            return [list(values)]
        padding = [0] * (_FIELDS - len(values))
        mine = torch.tensor([topic, *values, *padding], dtype=torch.int64, device="cpu")
        everyone = mine.new_empty(self.world_size, _FIELDS + 1)
        self._wait(self._group.allgather([list(everyone)], [mine]))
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

    def close(self) -> None:
        group, self._group = self._group, None
        if group is None:
            return
        if self._waiting or self._owner != os.getpid():
            # Freeing a group joins its threads, which wait for a silent rank or, after a fork, do not exist.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(group))
        if self._owner == os.getpid() and group_exists():
            with contextlib.suppress(ValueError):  # gone already, with an earlier default group
                dist.destroy_process_group(group)

    def _wait(self, work: Any) -> None:
        self._waiting = True
        deadline = time.monotonic() + self._timeout
        while not work.is_completed():
            if time.monotonic() > deadline:
                raise PrefetchTimeoutError(self._timeout)
            with contextlib.suppress(RuntimeError):
                work.wait(_WAIT_SLICE)
        self._waiting = False
        try:
            work.wait()
        except RuntimeError as error:
            raise RankError(
                f"Rank {self.rank} lost another rank, which has died or shut its loader down: {error}"
            ) from None
