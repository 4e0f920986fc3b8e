"""A network namespace with loopback alone. As a script, it runs the command that follows in one."""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

ISOLATED_VARIABLE = "LOADERPROOF_ISOLATED"
REFUSED = 77  # the script's exit code, which test drivers take for a skip

_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def isolate() -> str | None:
    """Move this process, which must have one thread, and its later children. Gives the reason if it fails."""
    if sys.platform != "linux":
        return "Ray is started only in a network namespace of its own, which needs Linux"
    libc, user, group = ctypes.CDLL(None, use_errno=True), os.getuid(), os.getgid()
    try:
        if libc.unshare(_CLONE_NEWNET):
            if libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNET):
                raise OSError(number := ctypes.get_errno(), os.strerror(number))
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
            Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    except OSError as error:
        return (
            f"Ray is started only in a network namespace of its own, and this host allows none "
            f"({error.strerror}): allow user namespaces, or grant CAP_SYS_ADMIN and CAP_NET_ADMIN"
        )
    os.environ[ISOLATED_VARIABLE] = "1"
    return None


if __name__ == "__main__":
    if refusal := isolate():
        print(f"Not run: {refusal}.", file=sys.stderr)
        sys.exit(REFUSED)
    os.execvp(sys.argv[1], sys.argv[1:])
