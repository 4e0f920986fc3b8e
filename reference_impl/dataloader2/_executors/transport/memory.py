"""Recycled shared memory: one anonymous file a worker, cut into blocks.

A worker fills a block and sends its offset. The main process hands out views of the block, and gives it back
when the last of them is gone. The file has no name, so it is not bound by the size of /dev/shm and vanishes
with the processes.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import tempfile
import threading
import weakref
from collections import defaultdict, deque
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Span = tuple[int, int]  # offset and length

# The file is mapped in segments that double in size, so that even a huge pool needs few mappings.
_FIRST_SEGMENT = 64 << 20
# Free blocks beyond this give their pages back to the system.
_SPARE_BYTES = 128 << 20

# Python's mmap keeps a descriptor for as long as the mapping lives, which a kept batch would leak.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def create_file() -> Connection[Any, Any]:
    """An empty anonymous file, held as a Connection since multiprocessing can pass those to any child."""
    if hasattr(os, "memfd_create"):
        return Connection(os.memfd_create("dataloader2"))
    with tempfile.TemporaryFile() as file:
        return Connection(os.dup(file.fileno()))


def _segment_of(offset: int) -> Span:
    size = _FIRST_SEGMENT << ((offset // _FIRST_SEGMENT + 1).bit_length() - 1)
    return size - _FIRST_SEGMENT, size


@functools.lru_cache(1024)
def block_size(length: int) -> int:
    """Four sizes to each doubling, so that batches of varying size can share blocks."""
    step = max(mmap.PAGESIZE, 1 << max(length.bit_length() - 3, 0))
    return -(-length // step) * step


def _out_of_memory(length: int, reason: object) -> MemoryError:
    return MemoryError(
        f"Out of shared memory: could not get {length} more bytes for items on their way from a worker "
        f"({reason}). Keep fewer batches alive, or use smaller batches or fewer workers."
    )


def map_file(start: int, size: int, descriptor: int) -> Bytes:
    address = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, descriptor, start)
    if address == ctypes.c_void_p(-1).value:
        raise _out_of_memory(size, os.strerror(ctypes.get_errno()))
    memory: Any = (ctypes.c_ubyte * size).from_address(address)
    weakref.finalize(memory, _libc.munmap, address, size).atexit = False
    return np.frombuffer(memory, np.uint8)


def drop_pages(view: Bytes) -> None:
    if hasattr(mmap, "MADV_REMOVE"):
        _libc.madvise(view.ctypes.data, len(view), mmap.MADV_REMOVE)


class MappedFile:
    def __init__(self, file: Connection[Any, Any]) -> None:
        self._file = file
        self._segments: dict[int, Bytes] = {}

    def view(self, offset: int, length: int) -> Bytes:
        start, size = _segment_of(offset) if offset >= _FIRST_SEGMENT else (0, _FIRST_SEGMENT)
        segment = self._segments.get(start)
        if segment is None:
            segment = self._segments[start] = map_file(start, size, self._file.fileno())
        return segment[offset - start : offset - start + length]


class Blocks(MappedFile):
    """The worker's side. A block is free when neither the worker nor the main process holds it."""

    def __init__(self, file: Connection[Any, Any]) -> None:
        super().__init__(file)
        self.released: deque[int] = deque()  # a hold given up, from any thread or a finalizer
        self._lock = threading.Lock()
        self._end = 0
        self._sizes: dict[int, int] = {}
        self._addresses: dict[int, int] = {}
        self._claimable: set[int] = set()
        self._holds: dict[int, int] = {}
        self._free: defaultdict[int, list[int]] = defaultdict(list)
        self._free_bytes = 0
        self._without_pages: defaultdict[int, list[int]] = defaultdict(list)
        self._lent: dict[int, tuple[int, weakref.ref[Bytes]]] = {}

    def store(self, data: Any) -> Span:
        """Copy a flat buffer of bytes into a block that is held for the main process."""
        offset, view = self.reserve(len(data))
        view.data[:] = data
        return offset, len(data)

    def reserve(self, length: int) -> tuple[int, Bytes]:
        """A block that is held for the main process, to fill at once."""
        offset = self._allocate(length)
        return offset, self.view(offset, length)

    def lend(self, length: int) -> Bytes:
        """Memory to build a tensor in, which the worker holds for as long as the array lives."""
        offset, view = self.reserve(length)
        address = self._addresses[offset]
        self._lent[address] = offset, weakref.ref(view, lambda _: self.released.append(offset))
        self._claimable.add(address)
        return view

    def claim(self, address: int) -> tuple[int, weakref.ref[Bytes]] | None:
        """If lent memory starts here, hold it for the main process too, and give its offset and borrower."""
        if address not in self._claimable:
            return None
        self._claimable.remove(address)  # a block is leased once, so a second view of it is copied
        lent = self._lent[address]
        if lent[1]() is None:
            return None
        with self._lock:
            self._holds[lent[0]] += 1
        return lent

    def _allocate(self, length: int) -> int:
        size = block_size(length)
        with self._lock:
            while self.released:
                self._release(self.released.popleft())
            if self._free[size]:
                offset = self._free[size].pop()
                self._free_bytes -= size
            else:
                offset = self._with_pages(size)
            self._holds[offset] = 1
            return offset

    def _release(self, offset: int) -> None:
        self._holds[offset] -= 1
        if self._holds[offset]:
            return
        size = self._sizes[offset]
        if self._free[size] and self._free_bytes > _SPARE_BYTES:
            drop_pages(self.view(offset, size))
            self._without_pages[size].append(offset)
        else:
            self._free[size].append(offset)
            self._free_bytes += size

    def _with_pages(self, size: int) -> int:
        try:
            offset = self._without_pages[size].pop() if self._without_pages[size] else self._extend(size)
            # Reserved now, since a page that cannot be had on first touch is a bus error.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._file.fileno(), offset, size)
        except OSError as error:
            raise _out_of_memory(size, error.strerror) from None
        return offset

    def _extend(self, size: int) -> int:
        offset = self._end
        while offset + size > (segment_end := sum(_segment_of(offset))):
            offset = segment_end
        os.ftruncate(self._file.fileno(), offset + size)
        self._end = offset + size
        self._sizes[offset] = size
        self._addresses[offset] = self.view(offset, size).ctypes.data
        return offset
