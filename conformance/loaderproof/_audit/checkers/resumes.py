"""A factory's loader, restored in new processes, against the run that saved its state and went on."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from loaderproof._audit.checkers import continuity
from loaderproof._audit.checkers.continuity import Mismatch, amount, diagnose, positions, remainder, unit
from loaderproof._audit.checkers.samples import CERTAIN, Samples, shared_order
from loaderproof._audit.checkers.verdict import Verdict, failed, passed, unchecked
from loaderproof._audit.data import Epoch, Resumed
from loaderproof._checkers.counts import counted
from loaderproof_reports._text import count

REQUIREMENT_OF = {
    "mid-epoch": "CKPT-01",
    "later-epoch": "CKPT-01",
    "last-step": "CKPT-02",
    "epoch-end": "CKPT-02",
    "twice": "CKPT-03",
    "workers": "ELASTIC-03",
    "ranks": "ELASTIC-03",
}


def check(samples: Samples) -> Iterator[Verdict]:
    data = samples.data
    if not data.resumes:
        return
    if _repeatable(samples) and not all(map(_same, data.uninterrupted, data.runs[0])):
        fix = (
            "state_dict must only read: it must not draw from a generator, advance an iterator or empty a "
            "buffer"
        )
        yield failed("CKPT-05", "the loader delivers other batches once its state has been taken", fix)
    following = []
    for resumed in data.resumes:
        yield replace(verdict := judge(samples, resumed), check=resumed.point)
        if not verdict.failed and resumed.point in ("mid-epoch", "later-epoch") and len(resumed.epochs) > 1:
            following.append(_next_epoch(samples, "CKPT-04", resumed, resumed.epochs[1]))
    if following:
        yield replace(max(following, key=lambda verdict: verdict.weight), check="later-epochs")


def judge(samples: Samples, resumed: Resumed) -> Verdict:
    id, what = REQUIREMENT_OF[resumed.point], _what(resumed)
    if (breakdown := resumed.breakdown) is not None:
        if id == "ELASTIC-03" and breakdown.kind == "raised":
            return passed(id, f"it refuses {what}: {breakdown.message}")
        return failed(id, f"after {what}, {breakdown.message}", "see the details below", breakdown.evidence)
    if resumed.point == "last-step":
        return _at_last_step(samples, resumed)
    if resumed.step is None:
        return _next_epoch(samples, id, resumed, resumed.epochs[0])
    verdict = _rest_of_epoch(samples, id, resumed, resumed.step)
    if verdict.failed and resumed.retried and not judge(samples, resumed.retried).failed:
        fix = (
            "set_epoch undoes load_state_dict; it must keep the position when it is given the epoch that "
            "was loaded"
        )
        return replace(verdict, fix=fix)
    return verdict


def _what(resumed: Resumed) -> str:
    if resumed.step is None:
        return f"a resume after the end of epoch {resumed.epoch}"
    where = f"at step {resumed.step:,} of epoch {resumed.epoch}"
    return {
        "last-step": f"a resume at the last step of epoch {resumed.epoch}",
        "twice": f"a second resume, {where}",
        "workers": f"a resume {where} with another number of workers",
        "ranks": f"a resume {where} on another number of ranks",
    }.get(resumed.point, f"a resume {where}")


def _same(one: Epoch, other: Epoch) -> bool:
    whole = one.whole and other.whole
    return (
        one.world_size == other.world_size
        and shared_order(one, other) is not None
        and (not whole or one.size == other.size)
    )


def _repeatable(samples: Samples) -> bool:
    """Whether a new process delivers the same batches, so that a resume must too."""
    runs = samples.data.runs
    return (
        len(runs) == 2 and all(map(_same, *runs)) and (samples.can_tell(runs[0][0]) or samples.stable_tokens)
    )


def _rest_of_epoch(samples: Samples, id: str, resumed: Resumed, step: int) -> Verdict:
    data, what = samples.data, _what(resumed)
    if _same(resumed.epochs[0], data.uninterrupted[resumed.epoch].between(step)):
        return passed(id, f"{what} goes on as the uninterrupted run does")
    epoch, after = (
        samples.without_replicas(each) for each in (data.uninterrupted[resumed.epoch], resumed.epochs[0])
    )
    before, due = epoch.between(0, step), epoch.between(step)
    resized = id == "ELASTIC-03"
    countable = (
        samples.can_tell(epoch) and not data.options.with_replacement and (data.identified or not data.stride)
    )
    if countable := countable and (epoch.whole or not epoch.repeats):
        found = _by_samples(samples, before, due, after, resized)
    else:
        found = _by_amount(samples, before, due, after, resized)
    if found:
        how, fix = diagnose(
            found, after, epoch, step, data.uninterrupted[: resumed.epoch], resumed.earlier_step
        )
        if resized:
            fix = f"{continuity.RESIZED}. If the job is never resized, pass --fixed-size"
        evidence = found.evidence(samples, after, f"after {what}")
        return failed(id, f"{what} {found.described(samples)}" + f": {how}" * (not resized), fix, evidence)
    if countable:
        return passed(
            id, f"{what} delivers the samples that were left" + ", in another order" * (not resized)
        )
    if _repeatable(samples) and not resized:
        fix = (
            "put all that decides the next batch into the state: each generator, each source's position "
            "and each buffer"
        )
        return failed(id, f"{what} goes on with other batches than the uninterrupted run", fix)
    return unchecked(
        id,
        f"{what} replays nothing, but its samples cannot be compared"
        + f"; give {data.id_flag}" * (not data.identified and not data.stride),
    )


def _by_samples(samples: Samples, before: Epoch, due: Epoch, after: Epoch, resized: bool) -> Mismatch:
    keys, times = counted([before.keys, after.keys])
    usual = len(before.keys) + due.size - len(counted([before.keys, due.keys])[0])
    repeated = int(times.sum()) - len(keys) - usual
    if not after.whole:  # it was read further than the uninterrupted run, and may have come round
        first = after.between(0, max(due.steps // 2, 1)).keys
        keys_again = first[np.isin(first, before.keys)]
        repeated, due = len(keys_again), due.between(0, max(due.steps // 4, 1))
    else:
        keys_again = keys[times > 1]
    missing = np.setdiff1d(due.keys, keys)
    # Another order may drop other samples as the remainder.
    lost = len(missing) - (
        len(np.setdiff1d(keys, np.concatenate([before.keys, due.keys]))) if after.whole else 0
    )
    padding = max(map(samples.padding, (before, after)))
    if lost < (remainder(before, after) if resized else 1) and repeated < padding:
        return Mismatch()
    return Mismatch(len(missing) if lost > 0 else 0, max(repeated, 0), missing, keys_again)


def _by_amount(samples: Samples, before: Epoch, due: Epoch, after: Epoch, resized: bool) -> Mismatch:
    """Where samples have no identity or may recur, a replay still shows, and so does a wrong total."""
    if (at := next(iter(positions(after, before)), None)) is not None and at not in positions(due, before):
        return Mismatch(repeated=amount(before.between(at)), unit=unit(before))
    if (at := next(iter(positions(after, due)), None)) and 0 not in positions(after, due):
        return Mismatch(lost=amount(due.between(0, at)), unit=unit(before))
    short = amount(due) - amount(after)
    slack = remainder(before, after) * amount(before) // max(before.size, 1) * 2
    if (
        due.whole
        and after.whole
        and short
        and (abs(short) >= slack or (_repeatable(samples) and not resized))
    ):
        return Mismatch(max(short, 0), max(-short, 0), unit=unit(before))
    return Mismatch()


def _next_epoch(samples: Samples, id: str, resumed: Resumed, got: Epoch) -> Verdict:
    earlier, what = samples.data.uninterrupted[: resumed.epoch + 1], _what(resumed)
    due = samples.data.uninterrupted[resumed.epoch + 1]
    if _same(got, due):
        return passed(id, f"after {what}, the next epoch is that of the uninterrupted run")
    exact = _repeatable(samples) or len({epoch.size for epoch in samples.data.uninterrupted}) == 1
    if (
        got.whole
        and due.size - got.size >= (remainder(due) if not exact or samples.data.stride else 1)
        and (exact or 4 * got.size < 3 * due.size)
    ):
        fix = continuity.SPENT_STATE if id == "CKPT-02" else continuity.SKIP_ONCE
        found = (
            f"has {got.size:,} of its {count(due.size, 'sample')}"
            if got.size
            else "is empty, so an epoch is skipped"
        )
        return failed(id, f"after {what}, the next epoch {found}", fix)
    for epoch in earlier:
        if (shared_order(got, epoch) or 0) >= CERTAIN and shared_order(due, epoch) is None:
            return failed(
                id,
                f"after {what}, the next epoch replays the order of {epoch.title}",
                continuity.RESTORE_EPOCH,
            )
    if _repeatable(samples):
        return failed(
            id,
            f"after {what}, the next epoch has another order than in the uninterrupted run",
            continuity.RESTORE_EPOCH,
        )
    return passed(id, f"after {what}, the next epoch is whole and replays no earlier one")


def _at_last_step(samples: Samples, resumed: Resumed) -> Verdict:
    """A loop may go on in the saved epoch or in the next one. The loader must suit one of them."""
    id, (first, second) = "CKPT-02", resumed.epochs
    verdict = _next_epoch(samples, id, resumed, first if first.size else second)
    if not first.size and not verdict.failed:
        caution = (
            "if the loop goes on in the saved epoch; one that begins the next epoch would skip it, which "
            "loaderproof watch shows"
        )
        return replace(verdict, message=f"{verdict.message}, {caution}")
    if verdict.failed and resumed.retried and resumed.retried.epochs:
        other = _next_epoch(samples, id, resumed, resumed.retried.epochs[0])
        return (
            verdict
            if other.failed
            else replace(other, message=f"{other.message}, if the loop begins the next epoch")
        )
    return verdict
