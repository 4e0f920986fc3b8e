"""What a restarted job has trained on: its earlier starts up to their checkpoints, as whole epochs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from loaderproof._audit.checkers.continuity import positions
from loaderproof._audit.data import Checkpoint, Epoch, RecordedEpoch, Tokens

Lineage = Sequence[Epoch]
_MOST_CUTS = 16
_RECENT_EPOCHS = 3


@dataclass(frozen=True)
class Cut:
    """Where a restart goes on: after `step` steps of an epoch of a lineage."""

    lineage: Lineage
    index: int
    step: int

    @property
    def epoch(self) -> Epoch:
        return self.lineage[self.index]

    @property
    def before(self) -> Epoch:
        return self.epoch.between(0, self.step)

    @property
    def redone(self) -> int:
        """The steps that were taken after it."""
        return max(sum(epoch.steps for epoch in self.lineage[self.index :]) - self.step, 0)


def known_cuts(lineages: Sequence[Lineage], restart: Epoch) -> list[Cut]:
    """Where the earlier starts saved what the restart loaded, latest first.

    What `torch.save` wrote is the best witness, since it holds the model.
    """
    loads = {load for each in restart.ranks for load in each.loads}
    for kind in ("torch", "loader", "file"):
        found: dict[tuple[int, int, int], Cut] = {}
        overwritten: set[tuple[int, Checkpoint]] = set()
        for number, lineage in reversed(list(enumerate(lineages))):
            for index, epoch in reversed(list(enumerate(lineage))):
                for each in epoch.ranks:
                    for step, saved in reversed(each.saves):
                        if saved.by == kind and saved in loads and (each.rank, saved) not in overwritten:
                            step = epoch.steps if each.ended and step == each.steps else step
                            found.setdefault((number, index, step), Cut(lineage, index, step))
                            if kind == "file":
                                overwritten.add((each.rank, saved))
        if found:
            return [found[place] for place in sorted(found, reverse=True)[:_MOST_CUTS]]
    return []


def possible_cuts(lineages: Sequence[Lineage], restart: Epoch) -> Iterator[Cut]:
    """Where a checkpoint that was not seen may lie, the likeliest first."""
    for lineage in reversed(lineages[-_MOST_CUTS:]):
        for index, epoch in reversed(list(enumerate(lineage))):
            matches, ahead = positions(restart, epoch), epochs_ahead(restart, epoch)
            if matches or ahead in (0, 1) or index >= len(lineage) - _RECENT_EPOCHS:
                usual = max(each.length or 0 for each in epoch.ranks) or max(each.steps for each in lineage)
                steps = (
                    [epoch.steps]
                    if ahead and ahead > 0
                    else [usual - restart.steps, *matches[::-1], epoch.steps, _untouched(epoch, restart), 0]
                )
                yield from (
                    Cut(lineage, index, step) for step in dict.fromkeys(steps) if 0 <= step <= epoch.steps
                )


def _untouched(epoch: Epoch, restart: Epoch) -> int:
    """The first step with samples that the restart delivers again. A few may be padding."""
    steps = np.concatenate([np.repeat(np.arange(each.steps), each.sizes) for each in epoch.ranks])
    again = np.sort(steps[np.isin(epoch.keys, restart.tally[0])])
    return int(again[restart.world_size - 1]) if len(again) >= restart.world_size else epoch.steps


def epochs_ahead(later: Epoch, earlier: Epoch) -> int | None:
    """By the loop's own count, or else by what `set_epoch` was told."""
    pairs = [(getattr(later.ranks[0], name), getattr(earlier.ranks[0], name)) for name in ("loop", "label")]
    gaps = [new - old for new, old in pairs if new is not None and old is not None]
    return (
        max(gaps) if gaps else None
    )  # a loop may count from 0 in each start, and a sampler may never be told


def joined(before: Epoch, after: Epoch) -> Epoch:
    """One epoch of two parts. A rank that only one part has gets empty steps in the other."""
    olds, news = ({each.rank: each for each in part.ranks} for part in (before, after))
    ranks = []
    for rank in sorted(olds.keys() | news.keys()):
        old = olds.get(rank) or before.ranks[0].between(0, 0)
        absent = replace(after.ranks[0].between(0, 0), ended=after.whole, saves=())
        whole = _appended(old, news.get(rank, absent), before.steps)
        if rank not in news and after.attended:  # the job has fewer ranks now, and no record is missing
            whole = replace(_appended(whole, absent, before.steps + after.steps), resumed_at=before.steps)
        ranks.append(replace(whole, rank=rank))
    resized = before.world_size != after.world_size
    ranks = [replace(each, length=None) for each in ranks] if resized else ranks
    return replace(after, ranks=ranks, world_size=max(before.world_size, after.world_size))


def _appended(old: RecordedEpoch, new: RecordedEpoch, steps: int) -> RecordedEpoch:
    gap = np.zeros(steps - old.steps, np.int64)
    tokens = None
    if old.tokens and new.tokens:
        one, other = old.tokens, new.tokens
        counts, sizes = (
            np.concatenate([one.counts, gap, other.counts]),
            np.concatenate([one.sizes, gap, other.sizes]),
        )
        tokens = Tokens(counts, np.concatenate([one.runs, other.runs]), sizes, max(one.stride, other.stride))
    return replace(
        new,
        keys=np.concatenate([old.keys, new.keys]),
        sizes=np.concatenate([old.sizes, gap, new.sizes]),
        tokens=tokens,
        marks=old.marks,
        length=old.length,
        saves=[*old.saves, *((steps + step, saved) for step, saved in new.saves)],
        resumed_at=steps,
        damaged=old.damaged or new.damaged,
    )
