"""What the raylet starts in place of a worker: it has the fork server make one, and lasts as long."""

import _socket  # `socket` would double the cost of this script
import marshal
import os
import sys

SOCKET_VARIABLE = "LOADERPROOF_FORK_SERVER"

if __name__ == "__main__":
    link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    link.connect(os.environ[SOCKET_VARIABLE])
    link.send(marshal.dumps((sys.argv[1:], dict(os.environ))))
    link.recv(1)
