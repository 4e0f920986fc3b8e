"""How well a shuffle mixes. A sample's id is its place in the source."""

from dataclasses import asdict, dataclass
from itertools import pairwise

import numpy as np

from loaderproof._checkers.finding import Finding, Findings, where
from loaderproof._contract import Promises
from loaderproof._history import History
from loaderproof._history.epochs import Keys, RankEpoch
from loaderproof._scenarios.base import Scenario

CLASSES = 10
_WINDOW = 100
# A uniform shuffle of n samples gives 0.29 n for both distances, and a buffer of n more. A tenth passes.
_LEAST_PART = 10
# A uniform shuffle leaves a class out of a window once in 3,800 windows.
_LEAST_CLASSES = 8


@dataclass(frozen=True)
class Mixing:
    """Each figure is that of the worst quarter of the epoch, so that an unshuffled part shows."""

    moved: int
    """The median distance between a sample's place in the epoch and its place in the source."""
    apart: int
    """The median distance in the source between two samples that come in a row."""
    classes: float
    """How many classes a window of samples holds on average, were the source sorted by class."""

    @classmethod
    def of(cls, keys: Keys, size: int) -> "Mixing":
        moved, apart = np.abs(keys - np.linspace(0, size - 1, len(keys))), np.abs(np.diff(keys))
        windows = (keys * CLASSES // size)[: len(keys) // _WINDOW * _WINDOW].reshape(-1, _WINDOW)
        classes = 1 + (np.diff(np.sort(windows), axis=1) > 0).sum(axis=1)
        medians = (min(int(np.median(part)) for part in np.array_split(each, 4)) for each in (moved, apart))
        return cls(
            next(medians), next(medians), min(float(part.mean()) for part in np.array_split(classes, 4))
        )

    def __str__(self) -> str:
        return (
            f"samples move by {self.moved:,} places, two in a row lie {self.apart:,} apart in the source, "
            f"and {_WINDOW} in a row hold {self.classes:.1f} of {CLASSES} sorted classes"
        )


def batch_order(epoch: RankEpoch) -> Keys:
    """The order within a batch means nothing to training, and a loader may sort it. So it is made random."""
    steps = np.repeat(np.arange(len(epoch.sizes)), epoch.sizes)
    return epoch.keys[np.lexsort((np.random.default_rng(0).random(len(steps)), steps))]


def telling_batch_size(scenario: Scenario, promises: Promises) -> int | None:
    """In a batch nearly as large as the buffer, `batch_order` alone would move samples far enough."""
    least = _least_distance(scenario, promises)
    return max(least, 1) if (scenario.batch_size or 0) > 2 * least else scenario.batch_size


def _least_distance(scenario: Scenario, promises: Promises) -> int:
    return round(min(scenario.size, promises.shuffle_buffer or scenario.size) / _LEAST_PART)


def mixes_well(history: History[Scenario]) -> Findings:
    """Assumes one rank, whole epochs, and a `telling_batch_size`."""
    size, stated = history.scenario.size, history.promises.shuffle_buffer
    least = _least_distance(history.scenario, history.promises)
    for epoch in history.epochs:
        found = Mixing.of(batch_order(epoch), size)
        near = min(found.moved, found.apart) < least
        if near or ((stated or size) >= size and found.classes < _LEAST_CLASSES):
            claim = f"a shuffle buffer of {stated:,}" if stated else "no shuffle buffer, so a whole shuffle"
            message = f"of {size:,} samples, {found}; the loader states {claim}"
            yield Finding(f"{message} {where(history.scenario, epoch.number)}", asdict(found))
    # One good shuffle may be used for ever, with only its batches moved or its start.
    for earlier, later in pairwise(history.epochs):
        places = np.argsort(earlier.keys)[batch_order(later)]
        if (apart := Mixing.of(places, size).apart) < least:
            message = f"of {size:,} samples, two in a row lay only {apart:,} apart in the epoch before"
            yield Finding(f"{message} {where(history.scenario, later.number)}", {"apart": apart})
