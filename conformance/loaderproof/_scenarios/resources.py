"""Scenarios that show how much a loader needs of memory and descriptors."""

import ctypes
import gc
import os
import resource
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from loaderproof._probes.faults import Sabotage
from loaderproof._remote.program import LoaderRaised
from loaderproof._remote.rank import Rank
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.moments import pause, record_segments

_M_MMAP_THRESHOLD = -3
_MAPPED_FROM = 128 * 1024


def _keep_samples_off_the_heap() -> None:
    """In glibc's heap, aligned blocks such as tensors fragment for some 60 MB, which looks like a leak."""
    os.environ["MALLOC_MMAP_THRESHOLD_"] = str(_MAPPED_FROM)  # for spawned workers
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _MAPPED_FROM)


def _release_free_memory() -> None:
    """A leak would otherwise fill the allocator's free lists for many epochs before it showed."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


@dataclass(frozen=True, kw_only=True)
class Hoarding(Scenario):
    """The consumer keeps every batch, each with a tensor in it."""

    size: int = 2000
    workers: int = 2
    epochs: int = 1
    kilobytes: int = 1

    descriptors: ClassVar[int] = 256

    def transform(self, folder: Path) -> Sabotage:
        return Sabotage(kilobytes=self.kilobytes)

    def play(self, rank: Rank) -> None:
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (self.descriptors, limits[1]))
        try:
            list(rank.steps(rank.open(), 0))
        except OSError as error:  # the loader left no descriptor with which to record a step
            raise LoaderRaised("next", 0) from error
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@dataclass(frozen=True, kw_only=True)
class ManyEpochs(Scenario):
    """The consumer pauses after each epoch but the first few, in which it makes pools reach their size."""

    size: int = 24
    workers: int = 2
    epochs: int = 19
    kilobytes: int = 512

    warm_up: ClassVar[int] = 3

    @property
    def pauses(self) -> int:
        return self.epochs - self.warm_up

    def transform(self, folder: Path) -> Sabotage:
        return Sabotage(kilobytes=self.kilobytes)

    def play(self, rank: Rank) -> None:
        record_segments(rank)
        _keep_samples_off_the_heap()
        reader = rank.open()
        for number in range(self.warm_up):
            list(rank.steps(reader, number))
        for number in range(self.warm_up, self.epochs):
            for step, batch in enumerate(rank.steps(reader, number), 1):
                del batch
                if step == self.abandon:
                    break
            _release_free_memory()
            pause(rank)


@dataclass(frozen=True, kw_only=True)
class LongEpoch(Scenario):
    """The consumer pauses four times in one epoch of many small samples."""

    size: int = 40_000
    workers: int = 2
    batch_size: int | None = 100
    epochs: int = 1

    pauses: ClassVar[int] = 4
    prefers_processes: ClassVar[bool] = True

    def play(self, rank: Rank) -> None:
        reader = rank.open()
        stride = self.size // (self.batch_size or 1) // (self.pauses + 1)
        with rank.calling("next", 0):
            for step, _ in enumerate(reader.epoch(0), 1):
                if step % stride == 0:
                    pause(rank)
                if step == stride * self.pauses:
                    break
