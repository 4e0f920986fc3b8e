"""Each rank's TCP connections: one to its parent in a tree of the ranks, and one to each child."""

from __future__ import annotations

import contextlib
import json
import secrets
import select
import socket
import struct

from dataloader2._core.collectives.address import listen
from dataloader2._core.collectives.store import JobStore
from dataloader2.error import RankError

FAN_OUT = 16  # so 4,096 ranks are at most three links from rank 0

_SIZE = struct.Struct("!Q")
_HELLO = struct.Struct("!32sQ")  # the parent's token, and the child's rank
_HELLO_SECONDS = 10.0
_LONGEST_IDLE = 32_767  # seconds that Linux accepts
_FIX = (
    "Its ranks connect to each other, also in an NCCL job, to agree on seeds and steps without a GPU or a "
    "collective of the model's. Set GLOO_SOCKET_IFNAME to a network interface on which all hosts reach each "
    "other"
)


def family(rank: int, world_size: int) -> tuple[int | None, list[range]]:
    """The rank's parent, and the subtree of each child. A subtree is a range that begins with its root."""
    parent, tree = None, range(world_size)
    while True:
        below = tree[1:]
        count = min(FAN_OUT, len(below))
        subtrees = [below[len(below) * n // count : len(below) * (n + 1) // count] for n in range(count)]
        if tree.start == rank:
            return parent, subtrees
        parent, tree = tree.start, next(subtree for subtree in subtrees if rank in subtree)


def send(link: socket.socket, message: bytes) -> None:
    # A closed link shows when it is read, after whatever the other end had still to say.
    with contextlib.suppress(OSError):
        link.sendall(_SIZE.pack(len(message)) + message)


def receive(link: socket.socket) -> bytes:
    (size,) = _SIZE.unpack(_read(link, _SIZE.size))
    return _read(link, size)


def _read(link: socket.socket, size: int) -> bytes:
    parts = []
    while size:
        parts.append(link.recv(size, socket.MSG_WAITALL))
        if not parts[-1]:
            raise ConnectionError("the connection was closed")
        size -= len(parts[-1])
    return b"".join(parts)


class Meeting:
    """Makes the links. A parent puts its address into the store, with a token that its children send back."""

    def __init__(self, store: JobStore, rank: int, world_size: int, timeout: float) -> None:
        self.links: dict[int, socket.socket] = {}
        self._store, self._rank, self._timeout = store, rank, timeout
        self._parent, subtrees = family(rank, world_size)
        self._children = [subtree.start for subtree in subtrees]
        self._token, self._refused = secrets.token_hex(16), ""
        try:
            self._listener = listen()  # on every rank, so that all report a wrong interface
        except OSError as error:
            raise RankError(f"The loader could not open a socket. {_FIX}: {error}") from None
        self._callers = select.poll()
        self._callers.register(self._listener, select.POLLIN)

    @property
    def missing(self) -> list[int]:
        return [rank for rank in (self._parent, *self._children) if not (rank is None or rank in self.links)]

    def advance(self) -> bool:
        """Whether all links are made."""
        while self._callers.poll(0):
            self._accept()
        if any(child not in self.links for child in self._children):
            if self._store.call("check", [self._token]):
                raise RankError(self._store.call("get", self._token).decode())
            self._store.call(
                "set", str(self._rank), json.dumps([*self._listener.getsockname()[:2], self._token])
            )
        if self._parent is not None and self._parent not in self.links:
            self._dial(self._parent)
        return not self.missing

    def pause(self, seconds: float) -> None:
        self._callers.poll(1000 * seconds)

    def close(self) -> None:
        """Closes the links too, unless all are made."""
        self._listener.close()
        if self.missing:
            for link in self.links.values():
                link.close()

    def withdraw(self) -> None:
        if self._children:
            self._store.call("delete_key", str(self._rank), if_ended=False)

    def _accept(self) -> None:
        link, _ = self._listener.accept()
        with contextlib.suppress(OSError):
            link.settimeout(_HELLO_SECONDS)
            token, rank = _HELLO.unpack(_read(link, _HELLO.size))
            if secrets.compare_digest(token, self._token.encode()) and rank in self.missing:
                self._keep(rank, link)
                return
        link.close()

    def _dial(self, parent: int) -> None:
        if (offer := self._store.get(str(parent))) is None:
            return
        host, port, token = json.loads(offer)
        try:
            link = socket.create_connection((host, port), min(_HELLO_SECONDS, self._timeout / 2))
            link.sendall(_HELLO.pack(token.encode(), self._rank))
        except OSError as error:
            if offer == self._refused:
                where = f"the loader of rank {parent} at {host}"
                text = f"Rank {self._rank} cannot reach {where}. {_FIX}: {error}"
                self._store.call("set", token, text)  # or the parent would wait, and blame something else
                raise RankError(text) from None
            # The address may be that of a rank that was killed. One that is alive offers it again.
            self._refused = offer
            self._store.call("delete_key", str(parent))
            return
        self._keep(parent, link)

    def _keep(self, rank: int, link: socket.socket) -> None:
        link.settimeout(None)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A host that dies or is cut off closes nothing, so the kernel probes it, and gives up in time.
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        # A message that is sent meanwhile starts its count again, so that is under half of the timeout.
        idle = int(min(max(1, self._timeout / 8), _LONGEST_IDLE))
        for name, value in ("TCP_KEEPIDLE", idle), ("TCP_KEEPINTVL", idle), ("TCP_USER_TIMEOUT", 3000 * idle):
            if hasattr(socket, name):
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        self.links[rank] = link
