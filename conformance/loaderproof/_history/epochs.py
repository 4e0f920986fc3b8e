"""What one rank got in one epoch. The suite and the audit both describe their runs with these."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from loaderproof._history.events import Sample, Step

Keys = NDArray[np.int64]


@dataclass(frozen=True, kw_only=True, eq=False)
class RankEpoch:
    """Held as arrays, so that a hundred million samples fit in memory."""

    rank: int
    keys: Keys
    """The id of each sample, in the order of delivery."""
    sizes: Keys
    """The number of samples in each step."""
    ended: bool = True
    """The loader said that the epoch was over. Otherwise the epoch was abandoned or broke down."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ProbedEpoch(RankEpoch):
    """An epoch of the suite's own samples, each of which says who transformed it."""

    keys: Keys = field(init=False)
    sizes: Keys = field(init=False)
    number: int
    steps: Sequence[Step]
    loader: str = "main"
    consumer: tuple[int, int] = (0, 0)
    """The process and thread that iterated."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "keys", np.array(self.ids, np.int64))
        object.__setattr__(self, "sizes", np.array([len(step.samples) for step in self.steps], np.int64))

    @cached_property
    def samples(self) -> list[Sample]:
        return [sample for step in self.steps for sample in step.samples]

    @cached_property
    def ids(self) -> list[int]:
        return [sample.id for sample in self.samples]

    @property
    def batches(self) -> list[list[int]]:
        return [[sample.id for sample in step.samples] for step in self.steps]
