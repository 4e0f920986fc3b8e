"""Whether a forked child, which may hold any batch that its parent held, is still alive."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
import struct
from collections.abc import Callable
from typing import Any

_LOCK = struct.Struct("hhqqi4x")  # Linux's `struct flock`
_numbers = itertools.count()


class Fork:
    """Made just before a fork. It locks one byte of a file, through a mapping that only the child keeps.

    The kernel lifts the lock when the child and all its own forks have exited or called exec. A pipe would
    not do, since a child may close all its descriptors. Where this cannot be done, the child lives for ever.
    """

    def __init__(self, descriptor: int, map_page: Callable[[int], Any]) -> None:
        self._byte = next(_numbers)
        self._tracked = False
        self.mapping: Any = None
        with contextlib.suppress(AttributeError, OSError, MemoryError):
            again = os.open(f"/proc/self/fd/{descriptor}", os.O_RDWR)
            try:
                fcntl.fcntl(again, fcntl.F_OFD_SETLK, self._request(fcntl.F_RDLCK))
                self.mapping = map_page(again)
            finally:
                os.close(again)
            self._tracked = self._is_locked(descriptor)

    def is_alive(self, descriptor: int) -> bool:
        return not self._tracked or self._is_locked(descriptor)

    def _is_locked(self, descriptor: int) -> bool:
        answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, self._request(fcntl.F_WRLCK))
        return bool(_LOCK.unpack(answer)[0] != fcntl.F_UNLCK)

    def _request(self, kind: int) -> bytes:
        return _LOCK.pack(kind, os.SEEK_SET, self._byte, 1, 0)
