"""Counting samples and steps. These take any `RankEpoch`, so the suite and the audit share them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from loaderproof._history.epochs import Keys, RankEpoch
from loaderproof_reports._text import were

_MOST_IDS_IN_EVIDENCE = 1000

Ids = Keys | Collection[int]


def _as_keys(ids: Ids) -> Keys:
    return ids if isinstance(ids, np.ndarray) else np.fromiter(ids, np.int64, len(ids))


def distinct(keys: Keys) -> Keys:
    return counted([keys])[0]


def counted(parts: Sequence[Keys]) -> tuple[Keys, Keys]:
    """As `np.unique` with counts, in a third of its memory."""
    keys = np.concatenate(parts)
    keys.sort()
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    if (again := len(keys) - int(np.count_nonzero(first))) == 0:
        return keys, np.broadcast_to(np.int32(1), keys.shape)
    keys = keys[first]
    if again > len(keys) // 2:
        return keys, np.diff(np.flatnonzero(first), append=len(first)).astype(np.int32)
    times: Any = np.ones(len(keys), np.int32)
    np.add.at(times, np.flatnonzero(~first) - np.arange(1, again + 1), 1)
    return keys, times


def repeats_in(keys: Keys) -> int:
    return len(keys) - len(distinct(keys))


class Tally:
    """What some named shards hold, against the samples that they should hold."""

    def __init__(self, shards: Mapping[str, Ids], expected: Ids) -> None:
        self._shards, due = {name: _as_keys(ids) for name, ids in shards.items()}, _as_keys(expected)
        seen, times = np.unique(np.concatenate([due[:0], *self._shards.values()]), return_counts=True)
        self.lost, self.foreign = np.setdiff1d(due, seen), np.setdiff1d(seen, due)
        self.repeated: Keys = seen[times > 1]
        self.surplus = int(times.sum()) - len(seen)
        """Deliveries beyond each sample's first."""

    def within(self, lost: int = 0, repeated: int = 0) -> bool:
        return len(self.lost) <= lost and self.surplus <= repeated and not len(self.foreign)

    @property
    def evidence(self) -> dict[str, Any]:
        most = _MOST_IDS_IN_EVIDENCE
        shares = {name: keys[:most].tolist() for name, keys in self._shards.items()}
        return {
            "shares": shares,
            "lost": self.lost[:most].tolist(),
            "repeated": self.repeated[:most].tolist(),
        }

    def __str__(self) -> str:
        faults = {
            "never delivered": self.lost,
            "delivered more than once": self.repeated,
            "delivered though not in the data": self.foreign,
        }
        return ", and ".join(f"{were(keys.tolist())} {fault}" for fault, keys in faults.items() if len(keys))


def tally(ranks: Sequence[RankEpoch], expected: Ids) -> Tally:
    return Tally({f"rank {each.rank}": each.keys for each in ranks}, expected)


def unequal_steps(ranks: Sequence[RankEpoch]) -> list[int]:
    """The steps of each rank, if one ended before another. A rank that hangs in an extra step never ends."""
    steps = [len(each.sizes) for each in ranks]
    return steps if any(each.ended and len(each.sizes) < max(steps) for each in ranks) else []


def contradicts_length(epoch: RankEpoch, length: int) -> bool:
    return len(epoch.sizes) > length or (epoch.ended and len(epoch.sizes) < length)
