"""One start of a job beside the earlier ones, and the size that its epochs should have."""

from collections.abc import Sequence
from typing import NamedTuple

from loaderproof._audit.checkers.continuity import amount, remainder
from loaderproof._audit.checkers.loss import expected_samples
from loaderproof._audit.checkers.restarts.lineage import Lineage
from loaderproof._audit.checkers.samples import Samples
from loaderproof._audit.data import Epoch

_UNSEEN_AHEAD = 2
"""The batches that a prefetcher is taken to hold, where no backward pass shows how many it does."""


class Full(NamedTuple):
    size: int
    """Of a whole epoch, in samples or tokens."""
    least: int
    """The least loss that is not its remainder."""


def layout(epoch: Epoch) -> tuple[int, int | None, int]:
    """What decides which samples a step holds."""
    return epoch.world_size, epoch.ranks[0].traits.batch_size, len(epoch.ranks[0].streams())


class Restart:
    def __init__(self, samples: Samples, starts: Sequence[Lineage], lineages: Sequence[Lineage]) -> None:
        """`lineages` has one for each earlier start."""
        self.samples, self.data, self.lineages = samples, samples.data, lineages
        start, self.name = starts[len(lineages)], f"start {len(lineages) + 1}"
        every = [epoch for each in starts for epoch in each]
        trained_at = starts[0][0].ranks[0].trained_at
        self.sees_training = trained_at is not None
        self.ahead = trained_at - 1 if trained_at else _UNSEEN_AHEAD * self.data.traits.reads_ahead
        # A loop may read and discard the batches that it has done.
        skipped = max((start[0].ranks[0].trained_at or 1) - 1 - self.ahead, 0)
        self.has_trained = any(epoch.ranks[0].trained_at is not None for epoch in start)
        self.first, self.rest = start[0].between(skipped), start[1:]
        self.resized = len({layout(epoch) for epoch in every if epoch.size}) > 1
        wholes = [epoch for epoch in every if epoch.whole and epoch.size and not epoch.ranks[0].resumed]
        # Those of the first start are beyond the reach of a wrong resume.
        self.wholes = [epoch for epoch in wholes if epoch in starts[0]] or [
            e for e in wholes if e.size == max(w.size for w in wholes)
        ]
        self.unspoilt = any(epoch in starts[0] for epoch in self.wholes)
        self.changing = any(
            len({epoch.offered for epoch in each if not epoch.ranks[0].resumed} - {None}) > 1
            for each in starts
        )
        """The job changes its dataset between epochs, as in active learning."""
        self.limits = {
            epoch.steps
            for each in starts
            for epoch in each[:-1]
            if not (epoch.whole or epoch.ranks[0].resumed)
        }
        """The steps after which the loop leaves its epochs."""

    def wholes_like(self, epoch: Epoch) -> list[Epoch]:
        """The whole epochs that can stand for what this one should hold."""
        return [each for each in self.wholes if not self.changing or each.offered == epoch.offered]

    def full(self, epoch: Epoch) -> Full | None:
        last = self.lineages[-1][-1]
        slack = remainder(self.first, last) * (2 * last.tokens // max(last.size, 1) or 1)
        if not (wholes := self.wholes_like(epoch)):
            expected = expected_samples(self.samples, epoch if self.changing else last)
            return None if expected is None or self.data.options.with_replacement else Full(expected, slack)
        sizes, traits = {amount(each) for each in wholes}, self.data.traits
        exact = len(sizes) == 1 and not self.resized and traits.indexed and not traits.own_sampler
        return Full(min(sizes), 1 if exact else slack + max(sizes) - min(sizes))
