"""Loaders of one process, small enough that a run of the command costs little more than importing torch."""

import os
import time
from pathlib import Path

import psutil

from loaderproof import Adapter, Promises, Unsupported


def is_default(setup):
    return len(setup.source) == 23 and not setup.batch_size


class Reader:
    def __init__(self, setup, order):
        self.setup, self.order = setup, order

    def epoch(self, number):
        samples = [self.setup.transform(self.setup.source[index]) for index in self.order]
        if not (size := self.setup.batch_size):
            return iter(samples)
        return (samples[start : start + size] for start in range(0, len(samples), size))

    def close(self):
        pass


class Right(Adapter):
    name = "toy"
    version = "1.0"

    def promises(self, setup):
        if setup.workers or setup.shuffle or setup.world_size > 1:
            raise Unsupported("a toy has one process and one order")
        return Promises()

    def order(self, setup):
        return range(len(setup.source))

    def open(self, setup, states=None):
        return Reader(setup, self.order(setup))


class Backwards(Right):
    """Breaks CORE-02, but not in the default case."""

    def order(self, setup):
        return super().order(setup)[:: 1 if is_default(setup) else -1]


class Wraps(Right):
    """No fixed case has between 300 and 1,000 samples on one process."""

    def order(self, setup):
        return [index % 300 if len(setup.source) < 1000 else index for index in super().order(setup)]


class Concurrent(Backwards):
    concurrent_runs = True

    def open(self, setup, states=None):
        Path(f"server-{psutil.Process().parent().ppid()}").touch()
        return super().open(setup, states)


class Crashes(Right):
    name = "../crash [red]<&>"

    def promises(self, setup):
        super().promises(setup)
        return Promises(limits={"SEED-3": "a typing error"})

    def order(self, setup):
        raise RuntimeError("no luck \x1b[2J\x00 [bold] é")


class Hangs(Right):
    def order(self, setup):
        if not is_default(setup):
            Path("pid").write_text(str(os.getpid()))
            Path("pid").rename("hanging")
            time.sleep(600)
        return range(len(setup.source))


class CannotPromise(Right):
    def promises(self, setup):
        raise KeyError("oops")


class Racy(Right):
    """Hangs in the first of every five runs."""

    def order(self, setup):
        with Path("runs").open("a") as runs:
            earlier = runs.tell()
            runs.write(".")
        if earlier % 5 == 0:
            time.sleep(600)
        return super().order(setup)


class Cites(Backwards):
    """Its docs promise the order, and own to an exception for batches."""

    def promises(self, setup):
        super().promises(setup)
        return Promises(
            guarantees={"CORE-02": "https://example.org/order"},
            limits={"CORE-02": "https://example.org/batches"} if setup.batch_size else {},
            inherited={"CORE-02": "another loader"},
        )


class CitesAndCrashes(Cites):
    order = Crashes.order

    def promises(self, setup):
        super().promises(setup)
        return Promises(guarantees={"CORE-01": "promise"}, limits={"CORE-01": "limit"})


class Counting(Reader):
    taken = number = opened = 0

    def epoch(self, number):
        self.taken, self.number, self.opened = self.taken * (number == self.number), number, True
        return self.counted(list(super().epoch(number))[self.taken :])

    def counted(self, steps):
        self.opened = False
        for step in steps:
            self.taken += 1
            yield step

    def state(self):
        time.sleep(600 * self.opened)
        return self.number, self.taken


class SavesOnlyOnceStarted(Right):
    """Hangs if it is asked for its state between `epoch` and the first step."""

    def promises(self, setup):
        return Promises(resume_after_end="nothing")

    def open(self, setup, states=None):
        reader = Counting(setup, self.order(setup))
        reader.number, reader.taken = states[0] if states else (0, 0)
        return reader
