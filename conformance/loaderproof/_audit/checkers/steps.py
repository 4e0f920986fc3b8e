"""How many steps the ranks take, and what `len` says."""

from collections.abc import Iterator
from dataclasses import replace

from loaderproof._audit.checkers.verdict import Verdict, failed, heaviest, moot, passed, unchecked, unfinished
from loaderproof._audit.data import AuditData, Epoch, RecordedEpoch
from loaderproof._checkers.counts import contradicts_length, unequal_steps
from loaderproof._checkers.steps import steps_taken
from loaderproof_reports._text import count

_NO_END = "no epoch was read to its end by every rank"
_BOUNDED = "--max-batches ends the epoch early, so steps are not checked"


def whole_again(data: AuditData) -> tuple[list[Verdict], list[list[Epoch]]]:
    """Also gives the runs without their spent epochs, which would fail every other requirement too."""
    verdicts, runs = [unfinished("CORE-04", "fewer than two epochs were read to their end")], []
    for run in data.runs:
        runs.append(run[:1])
        for epoch in run[1:]:
            first, now = run[0].size, epoch.size
            # A job may change its data between epochs; a factory's loader has no reason to.
            if epoch.whole and first and (not now or (data.recorded is None and 2 * now < first)):
                message = f"{epoch.title} has {count(now, 'sample')}, and the first had {first:,}"
                fix = "something in the loader can be read only once; open the file or generator in __iter__"
                verdicts.append(failed("CORE-04", message, fix))
                continue
            runs[-1].append(epoch)
            if epoch.whole and run[0].whole:
                verdicts.append(passed("CORE-04", "it can be iterated again"))
    if data.traits.once and data.recorded is None:
        why = "the factory returns an iterator, so it was called anew for each epoch, as your loop must do"
        return [moot("CORE-04", why)], data.runs
    return [heaviest(verdicts)], runs


def equal_steps(data: AuditData) -> Iterator[Verdict]:
    if data.world_size > 1:
        yield heaviest(_equal_steps(data, epoch) for epoch in data.epochs)


def _equal_steps(data: AuditData, epoch: Epoch) -> Verdict:
    if data.options.max_batches and not epoch.whole:
        return unchecked("SHARD-03", _BOUNDED)
    if steps := unequal_steps([replace(each, ended=each.whole) for each in epoch.ranks]):
        message = f"the ranks take {steps_taken(steps)} ({epoch.title})"
        if all(each.joins for each in epoch.ranks if each.steps):
            return passed("SHARD-03", f"{message}, which DDP's Join allows", notable=True)
        if all(_stops_with_the_first(each, min(steps)) for each in epoch.ranks):
            found = f"the loop stops all ranks when the first runs out, after {count(min(steps), 'step')}"
            return passed("SHARD-03", found, notable=True)
        fix = (
            "give every rank as many batches: pad or drop to one count, as DistributedSampler does, "
            "or end the epoch on all ranks when the first runs out"
        )
        if epoch.uneven_batches:
            fix = (
                "either each rank cuts its own shard into batches of varying size, or the number of batches "
                "does not divide by the ranks; form the batches before they are dealt, and pad, split or "
                "drop them to a multiple of the ranks, or end the epoch on all ranks when the first runs out"
            )
        if not data.watched:
            fix += ". If the loop does so, or runs under DDP's Join, loaderproof watch sees that"
        return failed("SHARD-03", message, fix, {"steps": steps})
    if not epoch.whole:
        return unfinished("SHARD-03", _NO_END)
    return passed("SHARD-03", f"every rank takes {count(epoch.ranks[0].steps, 'step')}")


def _stops_with_the_first(each: RecordedEpoch, least: int) -> bool:
    """Such a loop fetches one more batch before it learns that another rank has none."""
    unused = each.left and (each.trained_at is not None or not each.whole)
    return each.steps == least or (unused and each.steps - (each.trained_at or 1) <= least)


def true_length(data: AuditData) -> Iterator[Verdict]:
    id = "SHARD-08" if data.world_size > 1 else "CORE-06"
    why = _BOUNDED if data.options.max_batches else _NO_END
    found = [_true_length(id, each, epoch.title, why) for epoch in data.epochs for each in epoch.ranks]
    yield (verdict := heaviest(found))
    # The run on one rank has other settings than the user's, so by itself it accuses nothing.
    if id == "SHARD-08" and verdict.outcome == "fail" and data.baseline is not None:
        alone = _true_length("CORE-06", data.baseline, "as the only rank", why)
        if alone.outcome == "fail":
            yield alone


def _true_length(id: str, each: RecordedEpoch, title: str, why: str) -> Verdict:
    if each.length is None:
        return (
            moot(id, "the job does not ask for its len")
            if each.traits.len_unsure
            else passed(id, "it has no len")
        )
    if contradicts_length(each, each.length) and not (each.resumed and each.steps < each.length):
        if each.traits.len_unsure:
            return unchecked(
                id,
                (
                    f"len was {each.length:,} when the job last asked, but rank {each.rank} takes "
                    f"{each.steps:,} steps ({title})"
                ),
            )
        taken = f"{'' if each.ended else 'at least '}{count(each.steps, 'step')}"
        fix = "make __len__ count this rank's shard, with a short last batch for each worker; or remove it"
        return failed(id, f"len is {each.length:,}, but rank {each.rank} takes {taken} ({title})", fix)
    if each.ended and each.steps == each.length:
        return passed(id, "len equals the steps")
    return unfinished(id, why)
