"""The address at which other ranks reach this one. It is chosen by gloo's rules, which users know."""

from __future__ import annotations

import contextlib
import ctypes
import os
import socket
from collections.abc import Iterator

_SOCKADDR_SIZES = 16, 28  # of IPv4 and IPv6


class _Entry(ctypes.Structure):
    """The start of `struct ifaddrs`."""

    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
    )


def listen() -> socket.socket:
    """On the first interface in GLOO_SOCKET_IFNAME, or else on the host name's address, or on loopback."""
    interface = os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]
    for host in sorted(_of_interface(interface), key=lambda host: ":" in host) if interface else _of_host():
        with contextlib.suppress(OSError):
            return socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    raise OSError(f"{interface or socket.gethostname()!r} has no address to listen on")


def _of_host() -> Iterator[str]:
    with contextlib.suppress(OSError):
        for *_, address in socket.getaddrinfo(socket.gethostname(), None, type=socket.SOCK_STREAM):
            yield str(address[0])
    yield "127.0.0.1"


def _of_interface(name: str) -> list[str]:
    libc, first, text = ctypes.CDLL(None), ctypes.c_void_p(), ctypes.create_string_buffer(128)
    libc.getifaddrs(ctypes.byref(first))
    hosts, place = [], first.value
    while place:
        entry = _Entry.from_address(place)
        for size in _SOCKADDR_SIZES if entry.name == os.fsencode(name) and entry.address else ():
            address = ctypes.c_void_p(entry.address)
            if not libc.getnameinfo(address, size, text, len(text), None, 0, socket.NI_NUMERICHOST):
                hosts.append(text.value.decode())
                break
        place = entry.next
    libc.freeifaddrs(first)
    return [host for host in hosts if "%" not in host]  # a link-local address means nothing to another host
