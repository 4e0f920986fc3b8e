"""The peak memory of a round's processes, read from outside while nothing is timed."""

import sys
import time
from contextlib import suppress

import psutil

from loaderproof.bench_api import Job, Started
from loaderproof_bench._remote.round import RELEASED, Filling, Holding, Round

_PAUSE_SECONDS = 0.02
_GROWTH = 1.005
_MOST_SECONDS = 5.0


def watch_memory(job: Job[Round], patience: float) -> float | None:
    """The most bytes seen as the ranks read on, and as they then wait until the loader's buffers are full."""
    ranks, peak = job.scenario.ranks, 0.0

    def holding() -> bool:
        nonlocal peak
        if job.of(Filling) and not peak:  # just once, since a reading takes tens of milliseconds
            peak = _pss(job)
        return len(job.of(Holding)) == ranks

    if job.wait(holding, patience):
        deadline, before = time.monotonic() + _MOST_SECONDS, 0.0
        while peak > before * _GROWTH and time.monotonic() < deadline:
            time.sleep(_PAUSE_SECONDS)
            before, peak = peak, max(peak, _pss(job))
    (job.run_spec.folder / RELEASED).touch()
    return peak or None


def _pss(job: Job[Round]) -> float:
    if sys.platform != "linux":
        return 0.0
    processes, total = job.processes(), 0.0
    with suppress(psutil.Error):
        # The two that the ranks were forked from hold a part of the imports that a script would hold alone.
        processes += psutil.Process(job.of(Started)[0].pid).parents()[:2]
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total
