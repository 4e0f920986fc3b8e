"""The source of every scenario, and the transform that stamps each sample."""

import os
import random
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaderproof._probes.touches import touch

GENERATORS = ("random", "numpy", "torch")

# A forked process inherits this value; a spawned one imports the module again and sets its own.
IMPORTED_BY = os.getpid()


def make_sample(sample_id: int) -> dict[str, Any]:
    return {"id": sample_id, "check": sample_id * 2654435761 % 2**31, "text": f"sample-{sample_id}"}


@dataclass(frozen=True)
class Samples:
    size: int
    first_id: int = 0

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> dict[str, Any]:
        return make_sample(range(self.first_id, self.first_id + self.size)[index])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(self.size))


@dataclass(frozen=True, kw_only=True)
class Stamp:
    """Adds who transformed the sample and, if asked, what the global generators gave.

    Every value is an int or a string, so any collation keeps it. Subclasses act in `before`.
    """

    draws: bool = False
    touches: Path | None = None
    """A file that logs each call, including those whose result is never delivered."""

    def __call__(self, sample: Any) -> dict[str, Any]:
        sample_id = int(sample["id"])
        if self.touches is not None:
            touch(self.touches, sample_id)
        self.before(sample_id)
        stamped = {
            "id": sample_id,
            "check": int(sample["check"]),
            "text": sample["text"],
            "pid": os.getpid(),
            "thread": threading.get_native_id(),
            "origin": IMPORTED_BY,
        }
        return stamped | _draw() if self.draws else stamped

    def before(self, sample_id: int) -> None:
        pass


def _draw() -> dict[str, int]:
    import numpy as np
    import torch

    # Wide enough that equal random numbers mean equal generator states, and exact in a double.
    top = 2**53
    return {
        "random": random.getrandbits(53),
        "numpy": int(np.random.random() * top),  # a tenth of the cost of `randint`
        "torch": int(torch.randint(top, ())),
    }


@dataclass(frozen=True)
class Filter:
    """Filters that leave very different amounts to shards, whether those are strided or contiguous."""

    name: str
    size: int

    def __call__(self, sample: Any) -> bool:
        return self.keeps(int(sample["id"]))

    def keeps(self, sample_id: int) -> bool:
        return {
            "even": sample_id % 2 == 0 or sample_id % 17 == 1,
            "odd": sample_id % 2 == 1 or sample_id % 17 == 2,
            "thirds": sample_id % 3 == 2,
            "head": sample_id < self.size // 5,
            "lopsided": sample_id % 2 == 0 or sample_id < self.size // 2,
            "nothing": False,
        }[self.name]
