"""Transforms that own a generator, or that hold a loader at a chosen point of its work."""

import random
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaderproof._history import events
from loaderproof._probes.samples import Stamp
from loaderproof._probes.touches import wait_until

OWN_GENERATORS = {
    "python": "random.Random",
    "random-state": "numpy.random.RandomState",
    "numpy": "numpy.random.Generator",
    "torch": "torch.Generator",
}
# A loader that lets one thread in at a time waits this out once.
_OVERLAP_SECONDS = 1.0


class OwnGenerator:
    """Keeps a seeded generator as an attribute, as many augmentation libraries do."""

    def __init__(self, kind: str) -> None:
        import numpy as np
        import torch

        make: dict[str, Any] = {
            "python": random.Random,
            "random-state": np.random.RandomState,
            "numpy": np.random.default_rng,
            "torch": torch.Generator().manual_seed,
        }
        self.kind, self.generator = kind, make[kind](5)

    def __call__(self, sample: Any) -> dict[str, Any]:
        if self.kind == "torch":
            import torch

            fraction = float(torch.rand((), dtype=torch.float64, generator=self.generator))
        else:
            fraction = self.generator.random()
        return Stamp()(sample) | {"random": int(fraction * 2**53)}


@dataclass(frozen=True, kw_only=True)
class SlowUntil(Stamp):
    """Keeps the workers from finishing a pass before the consumer has left it."""

    released: Path

    def before(self, sample_id: int) -> None:
        if not self.released.exists():
            time.sleep(0.005)


@dataclass(frozen=True, kw_only=True)
class StalledUntil(Stamp):
    at: int
    released: Path

    def before(self, sample_id: int) -> None:
        if sample_id == self.at and not self.released.exists():
            events.append(self.released.parent, events.Fired(), 0)
            wait_until(self.released.exists, 3600)


@dataclass(frozen=True, kw_only=True)
class Overlap(Stamp):
    """The first call marks that it has begun, and lasts until another thread has come to a given point."""

    begun: Path
    until: Path

    def before(self, sample_id: int) -> None:
        if not self.begun.exists():
            self.begun.touch()
            wait_until(self.until.exists, _OVERLAP_SECONDS)
