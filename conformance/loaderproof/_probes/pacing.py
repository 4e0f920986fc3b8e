"""Transforms that hold workers up, to show what depends on their timing."""

import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from loaderproof._probes.samples import Stamp
from loaderproof._probes.touches import Touch, read_touches, wait_until

SCALE_VARIABLE = "LOADERPROOF_TIMEOUT_SCALE"


def scaled(seconds: float) -> float:
    """A deadline inside a run, as `--timeout-scale` stretches it."""
    return seconds * float(os.environ.get(SCALE_VARIABLE, "1"))


def _workers_in(touches: list[Touch]) -> list[tuple[int, int]]:
    return list(dict.fromkeys((touch.pid, touch.thread) for touch in touches))


@dataclass(frozen=True, kw_only=True)
class OneSlowWorker(Stamp):
    """Slows the worker that is the `nth` to transform anything."""

    touches: Path
    nth: int

    def before(self, sample_id: int) -> None:
        arrived = _workers_in(read_touches(self.touches))
        if arrived.index((os.getpid(), threading.get_native_id())) == self.nth:
            time.sleep(0.02)


@dataclass(frozen=True, kw_only=True)
class Rendezvous(Stamp):
    """Holds every worker until all have come, so that a quick one cannot take a late one's work."""

    touches: Path
    workers: int
    seconds: float

    def before(self, sample_id: int) -> None:
        over = self.touches.with_suffix(".over")
        wait_until(
            lambda: over.exists() or len(_workers_in(read_touches(self.touches))) >= self.workers,
            scaled(self.seconds),
        )
        over.touch()


@dataclass(frozen=True, kw_only=True)
class Gate(Stamp):
    """Holds one sample until the file `opened` exists; creates `gave_up` if it never does."""

    held: int
    opened: Path
    gave_up: Path
    seconds: float

    def before(self, sample_id: int) -> None:
        if sample_id == self.held and not wait_until(self.opened.exists, scaled(self.seconds)):
            self.gave_up.touch()
