"""What the keys of an audit can be trusted to say, and the arithmetic that its checkers share."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from loaderproof._audit.data import AuditData, Epoch, RecordedEpoch
from loaderproof._checkers.counts import distinct
from loaderproof._history.epochs import Keys
from loaderproof_reports._text import listing

CERTAIN = math.log(1e6)
"""Nothing is concluded that chance would bring about once in a million audits."""
_SHOWN = 200


def surprise(values: Sequence[Hashable]) -> float:
    """Minus the logarithm of the chance that independent choices give this very sequence again."""
    return sum(times * math.log(len(values) / times) for times in Counter(values).values())


def shared_order(one: Epoch, other: Epoch) -> float | None:
    """None if the orders differ. Otherwise the surprise that two shuffles agree as far as both were read."""
    heads = _heads(one, other)
    if not all(np.array_equal(*pair) for pair in heads):
        return None
    keys = np.concatenate([np.empty(0, np.int64), *(head[:1000] for head, _ in heads)])
    return math.lgamma(len(distinct(keys)) + 1)


def _heads(one: Epoch, other: Epoch) -> list[tuple[Keys, Keys]]:
    """Each rank's keys in both epochs, as far as both were read."""
    theirs = {each.rank: each.keys for each in other.ranks}
    pairs = [(each.keys, theirs[each.rank]) for each in one.ranks if each.rank in theirs]
    return [(a[: len(b)], b[: len(a)]) for a, b in pairs]


def droppable(epoch: Epoch) -> int:
    """A loss below this is the usual remainder."""
    return epoch.batch * epoch.world_size * max(epoch.workers, 1)


def same_samples(one: Epoch, other: Epoch, remainder: int) -> bool:
    """Whether two whole epochs hold the same samples, but for under `remainder` and a quarter at most."""
    if not (one.whole and other.whole):
        return False
    keys = distinct(one.keys)
    differing = int(np.isin(keys, distinct(other.keys), assume_unique=True, invert=True).sum())
    return differing < remainder and 4 * differing <= len(keys)


class Samples:
    def __init__(self, data: AuditData) -> None:
        self.data, self.options = data, data.options
        baseline = np.empty(0, np.int64) if data.baseline is None else data.baseline.keys
        self.known, self._times = np.unique(baseline, return_counts=True)
        """The distinct samples of the run on one rank."""
        self.duplicates = len(baseline) - len(self.known)
        self._comparable: dict[Epoch, bool] = {}

    @cached_property
    def shards(self) -> dict[Epoch, Epoch | None]:
        """Each epoch with one rank for each group of replicas, or None if there are no such groups."""
        return {epoch: _without_replicas(epoch, self.options.replicas) for epoch in self.data.epochs}

    def due(self, keys: Keys) -> Keys:
        """How often each of these may come: as often as on one rank, and at least once."""
        if not len(self.known):
            return np.ones(len(keys), np.int64)
        at = np.minimum(np.searchsorted(self.known, keys), len(self.known) - 1)
        return np.where(self.known[at] == keys, self._times[at], 1)

    def comparable(self, epoch: Epoch) -> bool:
        """Whether the run on one rank holds the epoch's samples, and so says how often each is due."""
        if epoch not in self._comparable:
            baseline, strangers = self.data.baseline, self._strangers(epoch.keys)
            self._comparable[epoch] = bool(baseline and baseline.ended and strangers <= self.dropped)
        return self._comparable[epoch]

    @cached_property
    def dropped(self) -> int:
        """How many samples the run on one rank may have left out as a short batch."""
        baseline = self.data.baseline
        if baseline is None or baseline.traits.indexed or len(set(baseline.sizes.tolist())) != 1:
            return 0
        return min(int(baseline.sizes[0]) - 1, len(self.known) // 4)

    def _strangers(self, keys: Keys) -> int:
        return int(np.isin(distinct(keys), self.known, assume_unique=True, invert=True).sum())

    def can_tell(self, epoch: Epoch) -> bool:
        """Whether one sample always has one key, so that a repeat would show."""
        if self.data.identified or self.comparable(epoch):
            return True
        if self.data.baseline is None:
            return self._reshuffled
        if self.data.baseline.ended:
            return False
        # Both were cut, and not at the same sample.
        heads = np.concatenate([each.keys[: (len(each.keys) + 1) // 2] for each in epoch.ranks])
        return not self._strangers(heads)

    @cached_property
    def _reshuffled(self) -> bool:
        """Content that outlasts a new order depends on neither chance nor its batch."""
        pairs = (pair for run in self.data.runs for pair in pairwise(run))
        return any(self.reordered(a, b) and same_samples(a, b, droppable(a)) for a, b in pairs)

    def reordered(self, one: Epoch, other: Epoch) -> bool:
        """Whether samples have moved. An augmentation that seldom strikes changes a few where they stand."""
        if shared_order(one, other) is not None:
            return False
        if self.data.identified:
            return True
        mine, theirs = map(np.concatenate, zip(*_heads(one, other), strict=True))
        changed = mine[mine != theirs]
        return 2 * len(changed) > len(mine) or 2 * int(np.isin(changed, other.keys).sum()) > len(changed)

    @cached_property
    def why_not(self) -> str:
        advice = f"give {self.data.id_flag}"
        if self.data.baseline is None or not self.data.baseline.ended:
            return f"nothing shows that a sample always has the same content; {advice}"
        causes = "random augmentation or sampling, padding that no attention_mask marks, or a fixed split"
        return f"the samples' content differs from that on one rank ({causes}); {advice}"

    def padding(self, epoch: Epoch) -> int:
        """Fewer repeats than this are the usual remainder."""
        traits = epoch.ranks[0].traits
        sizes = distinct(np.concatenate([each.sizes for each in epoch.ranks]))
        # What looks like a batch of equal size every time may be one sample.
        unsure = not self.data.identified and traits.batched is None and len(sizes) == 1
        whole_batches = epoch.world_size > 1 and (traits.pads_batches or unsure)
        return epoch.world_size * (epoch.batch if whole_batches else 1)

    def names(self, keys: Keys) -> list[Any]:
        if self.data.identified:
            return self.data.names.of(keys)
        return [f"#{int(key) % 2**64:016x}"[:9] for key in keys]

    def examples(self, keys: Keys) -> str:
        """As in ", such as 3, 5 and 8". A hash would tell the user nothing."""
        named = self.names(keys[:_SHOWN])[:3] if self.data.identified else []
        return f", {'namely' if len(named) == len(keys) else 'such as'} {listing(named)}" if named else ""

    def picture(
        self, epoch: Epoch, *, repeated: Keys | None = None, lost: Keys | None = None
    ) -> dict[str, Any]:
        shown = {f"rank {each.rank}": each.keys[:_SHOWN] for each in epoch.ranks[:16]}
        evidence: dict[str, Any] = {"shares": {rank: self.names(keys) for rank, keys in shown.items()}}
        if repeated is not None:
            visible = np.isin(repeated, np.concatenate(list(shown.values())))
            evidence["repeated"] = self.names(
                np.concatenate([repeated[visible], repeated[~visible]])[:_SHOWN]
            )
        if lost is not None:
            evidence["lost"] = self.names(lost[:_SHOWN])
        return evidence


def _without_replicas(epoch: Epoch, replicas: int) -> Epoch | None:
    if replicas == 1:
        return epoch
    common = min(len(each.keys) for each in epoch.ranks)
    groups: dict[int, list[RecordedEpoch]] = defaultdict(list)
    for each in epoch.ranks:
        groups[hash(np.sort(each.keys[:common]).tobytes())].append(each)
    if not epoch.attended or any(len(group) % replicas for group in groups.values()):
        return None
    kept = [each for group in groups.values() for each in group[::replicas]]
    return Epoch(epoch.title, sorted(kept, key=lambda each: each.rank), epoch.world_size // replicas)
