"""A restart in the middle of an epoch."""

from dataclasses import dataclass

import numpy as np

from loaderproof._audit.checkers import continuity
from loaderproof._audit.checkers.continuity import Mismatch, amount, diagnose, positions, remainder, unit
from loaderproof._audit.checkers.restarts import packed
from loaderproof._audit.checkers.restarts.lineage import Cut, epochs_ahead
from loaderproof._audit.checkers.restarts.restart import Restart, layout
from loaderproof._audit.checkers.verdict import Verdict, failed, passed, unchecked
from loaderproof._checkers.counts import counted
from loaderproof_reports._text import count


@dataclass(frozen=True)
class Joint:
    """How the two parts of an epoch fit."""

    verdict: Verdict
    counted: bool = False
    """The epoch has ended, and holds all that it should."""
    unended: bool = False
    """Nothing is wrong so far, and a later start may end the epoch."""


def resumes(restart: Restart, cut: Cut) -> str:
    return f"{restart.name} resumes at step {cut.step:,} of {cut.epoch.title}"


def judge(restart: Restart, cut: Cut) -> Joint:
    first, before, data, what = restart.first, cut.before, restart.data, resumes(restart, cut)
    since, resized = cut.epoch.ranks[0].resumed_at, _resized(restart, cut)
    id = "ELASTIC-03" if resized else "CKPT-03" if 0 < since < cut.step else "CKPT-01"
    full, closed = restart.full(cut.epoch), first.whole or bool(restart.rest)
    whole_epoch = first.steps >= (cut.epoch.length or 2**62) or (
        full is not None and amount(first) > full.size - full.least
    )
    steps = positions(first, cut.epoch)
    ahead = (epochs_ahead(first, cut.epoch) or 0) > 0
    if ahead and first.size and (whole_epoch or not closed) and cut.step not in steps:
        return Joint(_with_the_next_epoch(restart, cut, id))

    count_of, doubt = None, ""
    if _countable(restart, cut):
        found = _by_samples(restart, cut, closed)
        # The epochs that the size was taken from may be short.
        if closed and full and amount(before) + amount(first) - full.size < max(full.least, remainder(first)):
            count_of = "the epoch has no sample lost or repeated"
    elif data.stride and not data.identified and not data.options.with_replacement:
        tokens = packed.compare(restart, cut)
        found, count_of, doubt = _out_of_place(restart, cut) or tokens.found, tokens.counted, tokens.doubt
    else:
        found = _out_of_place(restart, cut) or _by_sequence(restart, cut)

    if not found:
        if count_of:
            return Joint(passed(id, f"{what}, and {count_of}"), counted=True)
        if cut.step in steps:
            return Joint(passed(id, f"{what}, and goes on as the earlier start did"))
        if doubt:
            return Joint(unchecked(id, f"{what}, and {doubt}"), unended=not closed)
        missing = (
            "the epoch has not ended"
            if not closed
            else f"its {unit(before)}s cannot be counted"
            if full
            else f"nothing says how many {unit(before)}s it has; pass --samples N"
        )
        why = f"{what} and replays nothing, but loss cannot be judged: {missing}"
        return Joint(unchecked(id, why), unended=not closed)
    if _may_discard(restart, cut, whole_epoch or not closed):
        why = "no backward pass was seen, so that is right only if the loop discards them"
        return Joint(unchecked(id, f"{what}, and reads {count(cut.step, 'batch')} again; {why}"))
    how, fix = diagnose(found, first, cut.epoch, cut.step, cut.lineage[: cut.index], since)
    if resized and 0 not in steps and not whole_epoch:
        how, fix = "the world size, the batch size or the number of workers has changed", continuity.RESIZED
    if found.lost and not steps:
        how += ", and the loss may stem from any resume of this epoch" * bool(since)
        if found.unit == "token" and not restart.wholes and not found.repeated:
            fix += "; or the packer drops tokens even with no resume, which an uninterrupted epoch would show"
    if found.unit == "token" and data.options.samples and not (found.lost or restart.wholes or steps):
        fix += "; or the text repeats itself, and --samples leaves out some tokens, such as separators"
    evidence = found.evidence(restart.samples, first)
    return Joint(failed(id, f"{what}, but {found.described(restart.samples)}: {how}", fix, evidence))


def _resized(restart: Restart, cut: Cut) -> bool:
    """An epoch that was joined before has the ranks of all its starts, so those at the cut are counted."""
    ranks, *others = layout(cut.before)
    if cut.epoch.ranks[0].resumed_at:
        ranks = sum(bool(each.sizes[cut.step - 1 : cut.step].any()) for each in cut.epoch.ranks)
    return restart.first.size > 0 and layout(restart.first) != (ranks, *others)


def _with_the_next_epoch(restart: Restart, cut: Cut, id: str) -> Verdict:
    what, full = resumes(restart, cut), restart.full(cut.epoch)
    if full is None and cut.epoch.length is None and cut.step == cut.epoch.steps:
        why = "nothing shows whether that step was its last, so pass --samples N"
        return unchecked(id, f"{what} with the next epoch; {why}")
    lost = f" and loses {count(full.size - amount(cut.before), unit(cut.before))}" if full else ""
    fix = "resume in the epoch that was saved, at its step; or save only at the end of an epoch"
    return failed(id, f"{what}, but goes on with the next epoch{lost}", fix)


def _may_discard(restart: Restart, cut: Cut, to_the_end: bool) -> bool:
    """Whether the loop may be reading its way to the checkpoint. A loop that saves there is training."""
    first = restart.first
    restored = any(load.by == "loader" for load in first.ranks[0].loads)
    saves = any(
        0 < step < cut.step and saved.by != "file" for each in first.ranks for step, saved in each.saves
    )
    return (
        to_the_end and not (restart.sees_training or restored or saves) and 0 in positions(first, cut.epoch)
    )


def _countable(restart: Restart, cut: Cut) -> bool:
    """Whether each sample is due once between the epoch's start and its end."""
    data, samples = restart.data, restart.samples
    if data.options.with_replacement or (data.stride and not data.identified):
        return False
    return (
        samples.can_tell(cut.epoch)
        and any(each.finite for each in data.rank_epochs)
        and all(part.repeats < samples.padding(part) for part in (cut.before, *restart.wholes))
    )


def _by_samples(restart: Restart, cut: Cut, closed: bool) -> Mismatch:
    before, first = cut.before, restart.first
    again = first.tally[0][np.isin(first.tally[0], before.tally[0])]
    keys = counted([before.tally[0], first.tally[0]])[0]
    repeated = len(again) if len(again) >= max(map(restart.samples.padding, (before, first))) else 0
    skipped = [at for at in positions(first, cut.epoch) if at > cut.step]
    missing = (
        np.setdiff1d(cut.epoch.between(cut.step, None if closed else skipped[0]).keys, keys)
        if closed or skipped
        else keys[:0]
    )
    lost = len(missing) if skipped or len(missing) >= remainder(before, first) else 0
    if closed and (full := restart.full(cut.epoch)) and not (restart.limits and not first.whole):
        size, least = full
        if wholes := restart.wholes_like(cut.epoch):
            whole = wholes[0].tally[0]
            size = min(len(each.tally[0]) for each in wholes)
            if np.isin(keys, whole).all():
                missing = np.setdiff1d(whole, keys)
                steady = all(np.array_equal(each.tally[0], whole) for each in wholes)
                least = 1 if steady and not restart.resized else least
        elif (
            size > len(keys)
            and before.steps + first.steps < (cut.epoch.length or 0)
            and not restart.resized
            and restart.data.traits.indexed
        ):
            least = 1
        if size - len(keys) >= least or (repeated and size > len(keys)):
            lost = size - len(keys)
    return Mismatch(lost, repeated, missing, again, at_least=not (skipped or restart.full(cut.epoch)))


def _out_of_place(restart: Restart, cut: Cut) -> Mismatch:
    """Where samples have no identity or may recur, it still shows if the restart begins at another step."""
    steps = positions(restart.first, cut.epoch)
    if not steps or cut.step in steps or _laps(restart, cut, steps[0]):
        return Mismatch()
    between = amount(cut.epoch.between(*sorted([steps[0], cut.step])))
    return Mismatch(*((between, 0) if steps[0] > cut.step else (0, between)), unit=unit(cut.epoch))


def _laps(restart: Restart, cut: Cut, at: int) -> bool:
    """Whether the stream comes round by itself, so that it is at `at` whenever it is at the cut."""
    period = abs(cut.step - at)
    return any(
        len(steps := positions(part, part)) > 1 and period % steps[1] == 0
        for part in (cut.epoch, restart.first)
    )


def _by_sequence(restart: Restart, cut: Cut) -> Mismatch:
    """A wrong total, or a replay in another order."""
    before, first, data = cut.before, restart.first, restart.data
    if cut.step in positions(first, cut.epoch):
        return Mismatch()
    lost = repeated = 0
    if first.whole and (full := restart.full(cut.epoch)):
        short = full.size - amount(before) - amount(first)
        short = short if restart.unspoilt else max(short, 0)
        if abs(short) >= max(full.least, first.world_size):
            lost, repeated = max(short, 0), max(-short, 0)
    if data.identified and not data.options.with_replacement:
        head = first.between(0, max(min(before.steps, first.steps) // 4, 1)).keys
        again, usual = int(np.isin(head, before.keys).sum()), before.repeats / max(before.size, 1)
        # A stream that comes round repeats too, but then brings nothing new.
        novel = int(np.isin(first.tally[0], before.keys, invert=True).sum())
        if again > (0.15 + 4 * usual) * len(head) and again >= 8 and 4 * novel >= before.size:
            repeated = repeated or round(float(np.isin(before.tally[0], first.keys).mean()) * amount(before))
    return Mismatch(lost, repeated, unit=unit(cut.epoch))
