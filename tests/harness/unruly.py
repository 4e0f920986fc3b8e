"""A loader that does, in mid-epoch, whatever a file names. Each process that it runs in signs a roll."""

import ctypes
import itertools
import os
import signal
import sys
import time
from pathlib import Path

from loaderproof import Adapter, Promises

FOLDER_VARIABLE = "UNRULY_FOLDER"
UNRULY_SIZE = 5


def folder():
    return Path(os.environ[FOLDER_VARIABLE])


def sign():
    with (folder() / "roll").open("a") as roll:
        roll.write(f"{os.getpid()}\n")


def hang():
    while True:
        time.sleep(3600)


def in_child(act):
    ready, signed = os.pipe()
    if os.fork() == 0:
        sign()
        os.write(signed, b".")
        act()
        os._exit(0)
    os.read(ready, 1)


def hang_with_a_worker():
    in_child(hang)
    hang()


def spin():
    while True:
        pass


def flood():
    for _ in range(100):
        os.write(1, b"\xff\n" * 500_000)
    hang()


def ignore_signals():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    hang_with_a_worker()


def leave_a_daemon():
    ready, signed = os.pipe()
    if os.fork() == 0:
        os.setsid()
        in_child(hang)
        os.write(signed, b".")
        os._exit(0)
    os.read(ready, 1)


def signal_group(number):
    in_child(hang)
    os.killpg(0, number)


def kill_parent():
    os.kill(os.getppid(), signal.SIGKILL)
    hang_with_a_worker()


ACTS = {
    "hang": hang_with_a_worker,
    "spin": spin,
    "flood": flood,
    "ignore signals": ignore_signals,
    "leave a daemon": leave_a_daemon,
    "kill itself": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "kill itself with a nameless signal": lambda: os.kill(os.getpid(), signal.SIGRTMIN + 1),
    "kill its group": lambda: signal_group(signal.SIGKILL),
    "stop its group": lambda: signal_group(signal.SIGSTOP),
    "kill its parent": kill_parent,
    "exit quietly": lambda: os._exit(0),
    "call sys.exit": lambda: sys.exit(0),
    "hang with the interpreter's lock": lambda: ctypes.PyDLL(None).sleep(3600) or hang(),
    "close every descriptor": lambda: os.closerange(0, 1024),
}


class Unruly(Adapter):
    """Well-behaved at any size but one."""

    def promises(self, setup):
        if (folder() / "act").read_text() == "hang in promises":
            sign()
            hang()
        return Promises()

    def open(self, setup, states=None):
        sign()
        return Reader(setup, (folder() / "act").read_text() if len(setup.source) == UNRULY_SIZE else None)


class Reader:
    def __init__(self, setup, act):
        self.setup, self.act = setup, act

    def epoch(self, number):
        samples = itertools.cycle(self.setup.source) if self.act == "never end" else self.setup.source
        for step, sample in enumerate(samples):
            if step == 2 and self.act in ACTS:
                ACTS[self.act]()
            yield self.setup.transform(sample)

    def close(self):
        if self.act == "hang in close":
            hang_with_a_worker()
