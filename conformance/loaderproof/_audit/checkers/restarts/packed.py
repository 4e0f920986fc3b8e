"""Packed text on both sides of a restart, whose rows may be cut and dealt in another way after it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from loaderproof._audit.checkers import tokens
from loaderproof._audit.checkers.continuity import Mismatch, positions
from loaderproof._audit.checkers.restarts.lineage import Cut
from loaderproof._audit.checkers.restarts.restart import Restart
from loaderproof._audit.data import Epoch
from loaderproof._checkers.counts import counted
from loaderproof._history.epochs import Keys
from loaderproof_reports._text import count

_FEWEST_RUNS = 16
_EDGE_STEPS = 2
_GROSS = 0.3
"""Samples that are dealt anew with no regard to what was done repeat half of the smaller part, or more."""


@dataclass(frozen=True)
class Compared:
    found: Mismatch
    counted: str = ""
    """What the count shows, if the epoch has ended and holds its tokens."""
    doubt: str = ""


def compare(restart: Restart, cut: Cut) -> Compared:
    before, first = cut.before, restart.first
    goes_on = cut.step in positions(first, cut.epoch)
    finite = any(each.finite for each in restart.data.rank_epochs)
    again, certain = (0, False) if goes_on else _repeated(before, first, restart.data.stride, finite)
    repeated = again * certain
    earlier, explained = 0, False
    if 0 < (since := cut.epoch.ranks[0].resumed_at) < cut.step:  # a surplus may stem from the resume before
        earlier, explained = _repeated(
            before.between(0, since), before.between(since), restart.data.stride, finite
        )
    if explained:
        return Compared(
            Mismatch(0, repeated, unit="token"), doubt="the earlier resume's repeats hide any loss"
        )
    wholes = [epoch.tokens for epoch in restart.wholes_like(cut.epoch)]
    due = min(wholes, default=restart.data.options.samples)
    doubt = (
        f"about {count(again, 'token')} come again that may be duplicates in the data; to tell, let the "
        "epoch end and pass the number of its tokens as --samples N"
    ) * bool(again)
    if not first.whole or due is None:
        lost = _never_again(restart, cut) if first.whole else 0
        return Compared(Mismatch(lost, repeated, unit="token", at_least=True), doubt=doubt)

    total = before.tokens + first.tokens
    spread = max(wholes, default=due) - due
    slack = max(tokens.remainder(each) for each in (first, *restart.wholes[:1])) + spread
    if total - due >= (slack if wholes else tokens.padding(first) if first.world_size > 1 else 1):
        # Separators that --samples leaves out add tokens too, but repeat no run.
        if (wholes and restart.unspoilt) or 4 * (again + earlier) >= total - due:
            return Compared(Mismatch(0, total - due, unit="token"))
        doubt = f"the epoch has {count(total, 'token')}, where {due:,} are due; {tokens.COUNT_SEPARATORS}"
        return Compared(Mismatch(0, repeated, unit="token"), doubt=doubt)
    lost = due - total + repeated
    if lost >= slack or repeated:
        return Compared(Mismatch(lost * (lost >= slack), repeated, unit="token"))
    rest = f", but for the usual remainder of {lost:,}" * (lost > 0)
    return Compared(Mismatch(unit="token"), f"each of the epoch's {count(due, 'token')} comes once{rest}")


def _in_time(epoch: Epoch, stride: int) -> tuple[Keys, Keys]:
    """The runs of all ranks in the order of their steps, and the step of each."""
    runs = epoch.as_runs(stride)
    steps = np.concatenate([np.repeat(np.arange(each.steps), each.sizes) for each in runs.ranks])
    order = np.argsort(steps, kind="stable")
    return runs.keys[order], steps[order]


def _repeated(before: Epoch, after: Epoch, stride: int, finite: bool) -> tuple[int, bool]:
    """About how many tokens come again beyond what the text does elsewhere, and whether the resume did it.

    A duplicate in the data lies anywhere. What a resume repeats comes at once and borders on the cut or on
    the epoch's start, or else is a large part of the whole. An endless source may also have come round.
    """
    (old, old_steps), (new, new_steps) = _in_time(before, stride), _in_time(after, stride)
    if min(len(old), len(new)) < _FEWEST_RUNS:
        return 0, False
    _, firsts, which, times = np.unique(
        np.concatenate([old, new]), return_index=True, return_inverse=True, return_counts=True
    )
    origin, rare = firsts[which], times[which] <= after.world_size + 2  # which leaves boilerplate out
    seen = rare & (origin < np.arange(len(origin)))
    crossing = (seen & (origin < len(old)))[len(old) :]
    in_old, later = seen[: len(old)], seen[len(old) :]
    natural = max(float(in_old.mean()), float((later & ~crossing).mean()))
    borders = (old_steps >= before.steps - _EDGE_STEPS) | (old_steps == 0)
    bordering = crossing & borders[np.minimum(origin[len(old) :], len(old) - 1)]
    at_once = crossing[new_steps < _EDGE_STEPS].sum() >= _FEWEST_RUNS

    unusual, ranks = _last_step_again(before, after, stride)
    smaller, certain = min(len(old), len(new)), bool(at_once and 2 * ranks > before.world_size)
    whole = _whole_share(after, stride)
    window = max(int((new_steps == 0).sum()), _FEWEST_RUNS)
    while True:
        window = min(window, len(new))
        found = int(crossing[:window].sum())
        usual = max(_most_within(in_old, window), _most_within(later[window:], window))
        gross = 4 * window >= smaller and found > (_GROSS + 6 * natural) * min(window, smaller)
        if gross or found >= 3 * usual + _FEWEST_RUNS:
            unusual = max(unusual, found)
            dense = found >= whole * rare[len(old) :][:window].sum() and 2 * found >= whole * window
            at_the_cut = at_once and dense and bordering[:window].sum() >= _FEWEST_RUNS
            certain = certain or at_the_cut or (gross and (finite or at_once))
        if window == len(new):
            break
        window *= 2
    # A run that straddles two rows is not seen, so a passage shows less than its length on each reading.
    return min(round(unusual * after.tokens / len(new)), before.tokens * after.world_size), bool(certain)


def _whole_share(epoch: Epoch, stride: int) -> float:
    """So many of a passage's runs are seen again if it comes again unchanged, in rows that are cut anew."""
    return 0.85 * min(epoch.as_runs(stride).size * stride / max(epoch.tokens, 1), 1.0)


def _last_step_again(before: Epoch, after: Epoch, stride: int) -> tuple[int, int]:
    """The runs of the last step before the cut that come again, if far more do than of other steps.

    Also on how many ranks all of it does, since a document that repeats itself seldom does so word for word.
    """
    keys, times = counted([part.as_runs(stride).keys for part in (before, after)])
    later, whole = after.as_runs(stride).tally[0], _whole_share(after, stride)
    found = ranks = 0
    for each in before.as_runs(stride).ranks:
        steps = np.repeat(np.arange(each.steps), each.sizes)
        rare = times[np.searchsorted(keys, each.keys)] <= 2
        again = rare & np.isin(each.keys, later)
        counts = np.bincount(steps[again], minlength=each.steps)
        shares = counts / np.maximum(each.sizes, 1)
        if each.steps > 1 and counts[-1] >= _FEWEST_RUNS and shares[-1] > _GROSS + 3 * np.median(shares[:-1]):
            found += int(counts[-1])
            ranks += counts[-1] >= whole * rare[steps == each.steps - 1].sum()
    return found, ranks


def _most_within(flags: NDArray[np.bool_], window: int) -> float:
    """The most that any stretch of this length holds."""
    if len(flags) <= window:
        return float(flags.sum())
    sums = np.cumsum(flags)
    return float(max(sums[window - 1], (sums[window:] - sums[:-window]).max()))


def _never_again(restart: Restart, cut: Cut) -> int:
    """The tokens of the steps after the checkpoint that the restart should have redone, and did not."""
    stride, lost, stable = restart.data.stride, 0, False
    delivered = restart.first.as_runs(stride).tally[0]
    for each in cut.epoch.between(cut.step).ranks:
        runs = each.as_runs(stride)
        steps = np.repeat(np.arange(runs.steps), runs.sizes)
        redone = np.bincount(steps[np.isin(runs.keys, delivered)], minlength=runs.steps)
        telling = runs.sizes >= _FEWEST_RUNS
        stable |= bool((telling & (2 * redone > runs.sizes)).any())  # or the text may be masked at random
        lost += int(each.tokens.counts[telling & (20 * redone < runs.sizes)].sum()) if each.tokens else 0
    return lost if stable and lost >= tokens.remainder(restart.first) else 0
