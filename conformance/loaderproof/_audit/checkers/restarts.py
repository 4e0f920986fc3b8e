"""The starts of a recorded job, each judged as a restart of those before it.

Work after the last checkpoint is redone by right. So a restart is right if there is one cut in what went
before, the same on all ranks, such that the steps before it and those of the restart make whole epochs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from loaderproof._audit.checkers import continuity
from loaderproof._audit.checkers.continuity import Mismatch, amount, diagnose, positions, remainder, unit
from loaderproof._audit.checkers.lineage import Cut, Lineage, epochs_ahead, joined, known_cuts, possible_cuts
from loaderproof._audit.checkers.loss import expected_samples
from loaderproof._audit.checkers.order import shuffles
from loaderproof._audit.checkers.samples import CERTAIN, Samples, shared_order
from loaderproof._audit.checkers.verdict import Verdict, failed, passed, unchecked
from loaderproof._audit.data import Epoch
from loaderproof._checkers.counts import counted
from loaderproof_reports._text import count

_UNSEEN_AHEAD = 2
"""The batches that a prefetcher is taken to hold, where no backward pass shows how many it does."""
_UNKNOWN = (
    "no checkpoint was seen, so that is right only if the last one lay that far back; save the loader's "
    "state_dict, or run the job under loaderproof watch"
)


@dataclass(frozen=True)
class _Judged:
    verdict: Verdict
    cut: Cut
    lineage: Lineage


def check(samples: Samples) -> Iterator[Verdict]:
    data = samples.data
    if data.recorded is None or data.evaluation or len(data.runs) < 2:
        return
    starts = [[samples.without_replicas(epoch) for epoch in run] for run in data.runs]
    lineages: list[Lineage] = [starts[0]]
    for number, start in enumerate(starts[1:], 2):
        restart = _Restart(samples, starts, lineages, start, number)
        judged = restart.judged()
        yield replace(judged.verdict, check=f"start-{number}")
        if not judged.verdict.failed and (later := restart.later_epochs(judged)):
            yield replace(later, check=f"start-{number}-later-epochs")
        lineages.append(judged.lineage)


def _layout(epoch: Epoch) -> tuple[int, int | None, int]:
    """What decides which samples a step holds."""
    return epoch.world_size, epoch.ranks[0].traits.batch_size, len(epoch.ranks[0].streams())


class _Restart:
    def __init__(
        self,
        samples: Samples,
        starts: Sequence[Lineage],
        lineages: Sequence[Lineage],
        start: Lineage,
        number: int,
    ) -> None:
        self.samples, self.data, self.lineages, self.name = samples, samples.data, lineages, f"start {number}"
        every = [epoch for each in starts for epoch in each]
        trained_at = starts[0][0].ranks[0].trained_at
        self.sees_training = trained_at is not None
        self.ahead = trained_at - 1 if trained_at else _UNSEEN_AHEAD * self.data.traits.reads_ahead
        # A loop may read and discard the batches that it has done.
        skipped = max((start[0].ranks[0].trained_at or 1) - 1 - self.ahead, 0)
        self.has_trained = any(epoch.ranks[0].trained_at is not None for epoch in start)
        self.first, self.rest = start[0].between(skipped), start[1:]
        self.resized = len({_layout(epoch) for epoch in every if epoch.size}) > 1
        wholes = [epoch for epoch in every if epoch.whole and epoch.size and not epoch.ranks[0].resumed]
        # Those of the first start are beyond the reach of a wrong resume.
        self.wholes = [epoch for epoch in wholes if epoch in starts[0]] or [
            e for e in wholes if e.size == max(w.size for w in wholes)
        ]
        self.unspoilt = any(epoch in starts[0] for epoch in self.wholes)
        self.limits = {
            epoch.steps
            for each in starts
            for epoch in each[:-1]
            if not (epoch.whole or epoch.ranks[0].resumed)
        }
        """The steps after which the loop leaves its epochs."""

    def judged(self) -> _Judged:
        cuts = known_cuts(self.lineages, self.first)
        known, saved = bool(cuts), {(id(cut.epoch), cut.step) for cut in cuts}
        # The loop may have been behind the loader when it saved.
        cuts += [
            replace(cut, step=cut.step - back)
            for cut in cuts
            for back in range(1, min(self.ahead, cut.step) + 1)
        ]
        wrong = None
        for cut in cuts or possible_cuts(self.lineages, self.first):
            judged = self._at(cut)
            if not judged.verdict.failed:
                if known and (id(cut.epoch), cut.step) not in saved and not self.data.traits.reads_ahead:
                    why = (
                        f"{self.name} goes on at step {cut.step:,} of {cut.epoch.title}, before that of its "
                        "checkpoint; that is right only if the loop reads so far ahead of its training"
                    )
                    return replace(judged, verdict=unchecked(judged.verdict.requirement, why))
                return replace(judged, verdict=self._with_redone(judged.verdict, cut, known))
            wrong = wrong or judged
        assert wrong is not None
        if self.sees_training and not self.has_trained and self.first.size and not self.first.whole:
            why = f"{self.name} has not trained yet, so it may be reading its way to the checkpoint"
            return replace(wrong, verdict=unchecked(wrong.verdict.requirement, why))
        parts = (wrong.cut.epoch, self.first)
        behind = any(
            each.steps < wrong.cut.step - self.ahead - 1 and not each.ended for each in wrong.cut.epoch.ranks
        ) or (self.rest and not self.rest[0].attended and not self.first.whole)
        if (
            behind
            or not all(part.attended for part in parts)
            or any(each.damaged for part in parts for each in part.ranks)
        ):
            why = f"{self.name} cannot be joined to the one before, since part of their records is missing"
            return replace(wrong, verdict=unchecked(wrong.verdict.requirement, why))
        return wrong

    def _with_redone(self, verdict: Verdict, cut: Cut, known: bool) -> Verdict:
        redone = f"{count(cut.redone, 'batch')} {'was' if cut.redone == 1 else 'were'} redone on each rank"
        if known:
            return (
                replace(verdict, message=f"{verdict.message}; {redone}, rightly, since the checkpoint")
                if cut.redone
                else verdict
            )
        if not cut.redone:
            return verdict
        if cut.index == cut.step == 0:
            return unchecked(
                verdict.requirement,
                f"{self.name} begins anew, and {redone}; for another job, give another --out",
            )
        why = _UNKNOWN.partition(", or run")[0] if self.data.watched else _UNKNOWN
        return unchecked(
            verdict.requirement,
            f"{self.name} goes on at step {cut.step:,} of {cut.epoch.title}, and {redone}; {why}",
        )

    def _at(self, cut: Cut) -> _Judged:
        kept = cut.lineage[: cut.index]
        if cut.step == 0:
            verdict = self._after_epoch(kept) if kept else self._from_the_beginning(cut)
        elif self._ends_epoch(cut):
            verdict = self._after_epoch(kept := [*kept, cut.before])
        else:
            whole = joined(cut.before, self.first)
            return _Judged(self._in_epoch(cut), cut, [*kept, whole, *self.rest])
        return _Judged(verdict, cut, [*kept, *(epoch for epoch in (self.first, *self.rest) if epoch.size)])

    def _ends_epoch(self, cut: Cut) -> bool:
        if cut.step < cut.epoch.steps:
            return False
        full = any(amount(cut.epoch) >= amount(whole) for whole in self.wholes)
        left = cut.index + 1 < len(cut.lineage) or cut.step in self.limits
        return cut.epoch.whole or full or left

    def _from_the_beginning(self, cut: Cut) -> Verdict:
        if (epochs_ahead(self.first, cut.epoch) or 0) > 0:
            return failed(
                "CKPT-02", f"{self.name} skips {cut.epoch.title}", "resume in the epoch that was saved"
            )
        return self._short(self.first, "CKPT-02") or passed(
            "CKPT-02", f"{self.name} begins with the first epoch"
        )

    def _after_epoch(self, done: Lineage) -> Verdict:
        id, last, first = "CKPT-02", done[-1], self.first
        what = f"{self.name} resumes after the end of {last.title}"
        ahead = epochs_ahead(first, last)
        if not first.size:
            if ahead is None:
                return unchecked(
                    id, f"{what} with an empty pass; if the loop counts that as an epoch, one is skipped"
                )
            if ahead > 0:
                lost = (
                    f"the next epoch is empty, so an epoch is skipped and {count(amount(last), unit(last))} "
                    "are lost"
                )
                return failed(id, f"{what}, but {lost}", continuity.SPENT_STATE)
            if not self.rest:
                return unchecked(id, f"{what}, but has delivered nothing yet")
            first, ahead = self.rest[0], epochs_ahead(self.rest[0], last)
        replayed = self._replayed(first, done)
        counts = first.ranks[0].loop or first.ranks[0].label
        if ahead == 0 and (replayed is last or (counts and first.ranks[0].loop is not None)):
            found = f"{what}, but trains on that epoch again and repeats {count(amount(first), unit(first))}"
            return failed(
                id,
                found,
                "begin with the epoch after the one that was finished, or save the number of the next epoch",
            )
        if (
            ahead is not None
            and ahead > 1
            and len({epochs_ahead(b, a) for a, b in pairwise(done)} - {1}) == 0
        ):
            fix = "the number of the epoch is raised twice, when it is saved and when it is loaded"
            return failed(id, f"{what}, but skips {count(ahead - 1, 'epoch')}", fix)
        if replayed is not None:
            return failed(
                "CKPT-04", f"{what}, but replays the order of {replayed.title}", continuity.RESTORE_EPOCH
            )
        return self._short(first, id) or passed(id, f"{what} with a new epoch")

    def _replayed(self, epoch: Epoch, done: Lineage) -> Epoch | None:
        """An earlier epoch with its order, unless all epochs have one order anyway."""
        runs = [
            done,
            self.rest
            if self.first.size < max(each.size for each in (*done, *self.rest))
            else [self.first, *self.rest],
        ]
        orders = [
            shared_order(*pair)
            for run in runs
            for pair in pairwise(run)
            if pair[0].size and not pair[0].ranks[0].resumed_at
        ]
        if None not in orders and (any(orders) or not shuffles(self.samples)):
            return None
        same = (
            old
            for old in reversed(done)
            if old.world_size == epoch.world_size and (shared_order(epoch, old) or 0) >= CERTAIN
        )
        return next(same, None)

    def _full(self) -> tuple[int, int] | None:
        """The size of a whole epoch, and the least loss that is not its remainder."""
        slack = remainder(self.first, self.lineages[-1][-1])
        if not self.wholes:
            expected = expected_samples(self.samples, self.lineages[-1][-1])
            return (
                None
                if expected is None or self.data.options.with_replacement
                else (expected, slack * self._row())
            )
        sizes = {amount(epoch) for epoch in self.wholes}
        exact = (
            len(sizes) == 1
            and not self.resized
            and self.data.traits.indexed
            and not self.data.traits.own_sampler
        )
        return min(sizes), (1 if exact else slack * self._row() + max(sizes) - min(sizes))

    def _row(self) -> int:
        last = self.lineages[-1][-1]
        return 2 * last.tokens // max(last.size, 1) or 1

    def _short(self, epoch: Epoch, id: str, at_least: int = 0) -> Verdict | None:
        """`at_least` is the size of the resumed epoch, which shows it if all later ones are short."""
        if (full := self._full()) is None or not epoch.whole:
            return None
        if at_least - full[0] >= max(full[1], remainder(epoch)):
            full = at_least, full[1]
        if full[0] - amount(epoch) < max(full[1], epoch.world_size):
            return None
        found = (
            f"{epoch.title} follows a resume, and loses {full[0] - amount(epoch):,} of its "
            f"{count(full[0], unit(epoch))}"
        )
        fix = (
            continuity.SKIP_ONCE
            if id == "CKPT-04"
            else "the position of the last epoch is applied to the next; reset it when an epoch ends"
        )
        return failed(id, found, fix)

    def _in_epoch(self, cut: Cut) -> Verdict:
        first, before = self.first, cut.before
        since = cut.epoch.ranks[0].resumed_at
        resized = first.size > 0 and _layout(first) != _layout(before)
        id = "ELASTIC-03" if resized and not since else "CKPT-03" if 0 < since < cut.step else "CKPT-01"
        what = f"{self.name} resumes at step {cut.step:,} of {cut.epoch.title}"
        full, closed = self._full(), first.whole or bool(self.rest)
        whole_epoch = first.steps >= (cut.epoch.length or 2**62) or (
            full is not None and amount(first) > full[0] - full[1]
        )
        if (
            (epochs_ahead(first, cut.epoch) or 0) > 0
            and first.size
            and (whole_epoch or not closed)
            and cut.step not in positions(first, cut.epoch)
        ):
            if full is None and cut.epoch.length is None and cut.step == cut.epoch.steps:
                return unchecked(
                    id,
                    (
                        f"{what} with the next epoch; nothing shows whether that step was its last, so pass "
                        "--samples N"
                    ),
                )
            lost = f" and loses {count(full[0] - amount(before), unit(before))}" if full else ""
            fix = "resume in the epoch that was saved, at its step; or save only at the end of an epoch"
            return failed(id, f"{what}, but goes on with the next epoch{lost}", fix)
        countable = self._countable(cut)
        found = self._by_samples(cut, closed) if countable else self._by_sequence(cut, closed)
        if not found:
            if full is not None and amount(before) + amount(first) - full[0] >= max(
                full[1], remainder(first)
            ):
                full = None  # the epochs that it was taken from are short
            if countable and closed and full is not None:
                return passed(id, f"{what}, and the epoch has no sample lost or repeated")
            if cut.step in positions(first, cut.epoch):
                return passed(id, f"{what}, and goes on as the earlier start did")
            missing = (
                "the epoch has not ended"
                if not closed
                else "its samples cannot be counted"
                if full
                else "nothing says how many samples it has; pass --samples N"
            )
            return unchecked(id, f"{what} and replays nothing, but loss cannot be judged: {missing}")
        if self._may_discard(cut, whole_epoch or not closed):
            found_ = f"{what}, and reads {count(cut.step, 'batch')} again"
            return unchecked(
                id, f"{found_}; no backward pass was seen, so that is right only if the loop discards them"
            )
        how, fix = diagnose(found, first, cut.epoch, cut.step, cut.lineage[: cut.index], since)
        if resized and 0 not in positions(first, cut.epoch) and not whole_epoch:
            how, fix = (
                "the world size, the batch size or the number of workers has changed",
                continuity.RESIZED,
            )
        evidence = found.evidence(self.samples, first)
        return failed(id, f"{what}, but {found.described(self.samples)}: {how}", fix, evidence)

    def _may_discard(self, cut: Cut, to_the_end: bool) -> bool:
        """Whether the loop may be reading its way to the checkpoint. A loop that saves there is training."""
        first = self.first.ranks[0]
        restored = any(load.by == "loader" for load in first.loads)
        saves = any(
            0 < step < cut.step and saved.by != "file"
            for each in self.first.ranks
            for step, saved in each.saves
        )
        return (
            to_the_end
            and not (self.sees_training or restored or saves)
            and 0 in positions(self.first, cut.epoch)
        )

    def _countable(self, cut: Cut) -> bool:
        """Whether each sample is due once between the epoch's start and its end."""
        data, epoch = self.data, cut.epoch
        if (
            data.options.with_replacement
            or (data.stride and not data.identified)
            or not self.samples.can_tell(epoch)
        ):
            return False
        finite = any(each.finite for each in data.rank_epochs)
        return finite and all(
            part.repeats < self.samples.padding(part) for part in (cut.before, *self.wholes)
        )

    def _by_samples(self, cut: Cut, closed: bool) -> Mismatch:
        before, first = cut.before, self.first
        again = first.tally[0][np.isin(first.tally[0], before.tally[0])]
        keys = counted([before.tally[0], first.tally[0]])[0]
        repeated = len(again) if len(again) >= max(map(self.samples.padding, (before, first))) else 0
        skipped = [at for at in positions(first, cut.epoch) if at > cut.step]
        missing = (
            np.setdiff1d(cut.epoch.between(cut.step, None if closed else skipped[0]).keys, keys)
            if closed or skipped
            else keys[:0]
        )
        lost = len(missing) if skipped or len(missing) >= remainder(before, first) else 0
        if closed and (full := self._full()) is not None and not (self.limits and not first.whole):
            size, least = full
            if self.wholes:
                whole = self.wholes[0].tally[0]
                size = min(len(each.tally[0]) for each in self.wholes)
                if np.isin(keys, whole).all():
                    missing = np.setdiff1d(whole, keys)
                    steady = all(np.array_equal(each.tally[0], whole) for each in self.wholes)
                    least = 1 if steady and not self.resized else least
            elif (
                (size - len(keys) > 0)
                and before.steps + first.steps < (cut.epoch.length or 0)
                and not self.resized
                and self.data.traits.indexed
            ):
                least = 1
            if size - len(keys) >= least or (repeated and size > len(keys)):
                lost = size - len(keys)
        return Mismatch(lost, repeated, missing, again)

    def _by_sequence(self, cut: Cut, closed: bool) -> Mismatch:
        """Where samples have no identity or may recur, a replay still shows, and so does a wrong total."""
        before, first, epoch = cut.before, self.first, cut.epoch
        if cut.step in (steps := positions(first, epoch)):
            return Mismatch()
        if steps and not self._laps(cut, steps[0]):
            low, high = sorted([steps[0], cut.step])
            between = amount(epoch.between(low, high))
            return Mismatch(*((between, 0) if steps[0] > cut.step else (0, between)), unit=unit(epoch))
        lost = repeated = 0
        if closed and first.whole and (full := self._full()) is not None:
            short = full[0] - amount(before) - amount(first)
            short = short if self.unspoilt else max(short, 0)
            lost, repeated = (
                (max(short, 0), max(-short, 0)) if abs(short) >= max(full[1], first.world_size) else (0, 0)
            )
        if not self.data.options.with_replacement and (self.data.identified or self.data.stride):
            stride = 0 if self.data.identified else self.data.stride
            old, new = (part.as_runs(stride) if stride else part for part in (before, first))
            head = new.between(0, max(min(before.steps, first.steps) // 4, 1)).keys
            again, usual = (
                float(np.isin(head, old.keys).mean()) if len(head) else 0.0,
                old.repeats / max(old.size, 1),
            )
            # A stream that comes round repeats too, but then brings nothing new.
            novel = int(np.isin(new.tally[0], old.keys, invert=True).sum())
            if again > 0.15 + 4 * usual and again * len(head) >= 8 and 4 * novel >= old.size:
                repeated = repeated or round(float(np.isin(old.tally[0], new.keys).mean()) * amount(before))
        return Mismatch(lost, repeated, unit=unit(epoch))

    def _laps(self, cut: Cut, at: int) -> bool:
        """Whether the stream comes round by itself, so that it is at `at` whenever it is at the cut."""
        period = abs(cut.step - at)
        return any(
            len(steps := positions(part, part)) > 1 and period % steps[1] == 0
            for part in (cut.epoch, self.first)
        )

    def later_epochs(self, judged: _Judged) -> Verdict | None:
        done = [epoch for epoch in judged.lineage if epoch not in self.rest]
        joined_last = self.data.identified and done and done[-1].ranks[0].resumed_at
        resumed = len(done[-1].tally[0]) if joined_last else 0
        for epoch in self.rest:
            if short := self._short(epoch, "CKPT-04", resumed):
                return short
            if (old := self._replayed(epoch, done)) is not None and old is not self.first:
                found = f"{epoch.title} follows a resume, and replays the order of {old.title}"
                return failed("CKPT-04", found, continuity.RESTORE_EPOCH)
        if any(epoch.whole for epoch in self.rest) and self._full() is not None:
            return passed(
                "CKPT-04", f"the later epochs of {self.name} are whole, and replay no earlier order"
            )
        return None
