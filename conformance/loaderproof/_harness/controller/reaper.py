"""Ends a server and removes its folder if the checking process is killed before it can.

Run as a script, with the server's pid and the folder. Its standard input closes when its parent is gone.
"""

import contextlib
import os
import shutil
import signal
import sys
import time

# The runs end by themselves once their server has, and may write to the folder until then.
_SWEEPS = 6
_SECONDS_BETWEEN_SWEEPS = 0.5

if __name__ == "__main__":
    sys.stdin.read()
    with contextlib.suppress(ProcessLookupError):
        os.kill(int(sys.argv[1]), signal.SIGKILL)  # it may be stuck in the adapter's code
    for _ in range(_SWEEPS):
        time.sleep(_SECONDS_BETWEEN_SWEEPS)
        shutil.rmtree(sys.argv[2], ignore_errors=True)
