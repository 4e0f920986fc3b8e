"""What the keys of an audit can be trusted to say, and the arithmetic that its checkers share."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from loaderproof._audit.data import SPACE, AuditData, Epoch, RecordedEpoch
from loaderproof._checkers.counts import distinct
from loaderproof._history.epochs import Keys
from loaderproof_reports._text import listing

CERTAIN = math.log(1e6)
"""Nothing is concluded that chance would bring about once in a million audits."""
_SHOWN = 200
_MOST_RANKS = 16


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
    keys = one.tally[0]
    differing = int(np.isin(keys, other.tally[0], assume_unique=True, invert=True).sum())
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

    def without_replicas(self, epoch: Epoch) -> Epoch:
        return (
            self.shards[epoch] if epoch in self.shards else _without_replicas(epoch, self.options.replicas)
        ) or epoch

    def due(self, keys: Keys) -> Keys:
        """How often each of these may come: as often as on one rank, and at least once."""
        if not len(self.known):
            return np.broadcast_to(np.int32(1), keys.shape)
        at = np.minimum(np.searchsorted(self.known, keys), len(self.known) - 1)
        return np.where(self.known[at] == keys, self._times[at], 1)

    def comparable(self, epoch: Epoch) -> bool:
        """Whether the run on one rank holds the epoch's samples, and so says how often each is due."""
        if epoch not in self._comparable:
            baseline = self.data.baseline
            self._comparable[epoch] = bool(
                baseline and baseline.ended and self._strangers(epoch.keys) <= self.dropped
            )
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

    @cached_property
    def stable_tokens(self) -> bool:
        """Whether runs of tokens are followed, and nothing shows that a text has other tokens each time."""
        data = self.data
        if not data.stride:
            return False
        epochs = [Epoch("", [data.baseline], 1), data.epochs[0]] if data.baseline else data.epochs
        runs = [epoch.as_runs(data.stride).tally[0] for epoch in epochs[:2] if epoch.whole and epoch.tokens]
        return len(runs) < 2 or 5 * int(np.isin(runs[0], runs[1]).sum()) >= min(map(len, runs))

    def contradicted(self, epochs: Sequence[Epoch]) -> bool:
        """Whether equal keys come with other content in every field, so that they may not be one sample.

        A dataset may ignore its index, and ids may begin anew in each part of the data.
        """
        ranks = [each for epoch in epochs for each in epoch.ranks[:_MOST_RANKS]]
        if self.data.by == "index" and all(
            s.stored for each in ranks if each.dataset for s in each.dataset.sources
        ):
            return False
        first: dict[tuple[str, int], Sequence[int]] = {}
        agreeing: dict[str, list[bool]] = defaultdict(list)
        for each in ranks:
            for name, column in each.marks.items():
                if name != self.options.id or self.data.by == "index":
                    for key, mark in zip(each.keys[: len(column)].tolist(), column, strict=True):
                        if (old := first.setdefault((name, key), mark)) is not mark:
                            agreeing[name].append(old == mark)
        return bool(agreeing) and all(sum(each) < 0.9 * len(each) for each in agreeing.values())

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
        if self.data.by == "index":
            return list((keys % SPACE).tolist())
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


def replica_groups(epoch: Epoch, replicas: int) -> list[list[RecordedEpoch]] | None:
    """Groups of so many ranks that got the same samples, in any order. None if there are no such groups."""
    common = min(len(each.keys) for each in epoch.ranks)
    alike: dict[int, list[RecordedEpoch]] = defaultdict(list)
    for each in epoch.ranks:
        alike[hash(np.sort(each.keys[:common]).tobytes())].append(each)
    if not epoch.attended or any(len(ranks) % replicas for ranks in alike.values()):
        return None
    # Of more ranks with the same samples than a group has, those with the same order belong together.
    ordered = [
        sorted(ranks, key=lambda each: each.keys[:_SHOWN].tobytes()) if len(ranks) > replicas else ranks
        for ranks in alike.values()
    ]
    return [ranks[at : at + replicas] for ranks in ordered for at in range(0, len(ranks), replicas)]


def _without_replicas(epoch: Epoch, replicas: int) -> Epoch | None:
    if replicas == 1:
        return epoch
    if (groups := replica_groups(epoch, replicas)) is None:
        return None
    kept = sorted((min(group, key=lambda each: each.rank) for group in groups), key=lambda each: each.rank)
    return replace(epoch, ranks=kept, world_size=epoch.world_size // replicas)
