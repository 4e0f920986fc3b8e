"""How many steps the ranks take, and what `len` says."""

from collections.abc import Iterator

from loaderproof._audit.judges.verdict import Verdict, failed, heaviest, passed, unfinished, unjudged
from loaderproof._audit.study import Epoch, Pass, Study
from loaderproof_reports._text import count, listing

_NO_END = "no epoch was read to its end by every rank"
_BOUNDED = "--max-batches ends the epoch early, so steps are not judged"


def whole_again(study: Study) -> tuple[list[Verdict], list[list[Epoch]]]:
    """Also gives the runs without their spent epochs, which would fail every other requirement too."""
    verdicts, runs = [unfinished("CORE-04", "fewer than two epochs were read to their end")], []
    for run in study.runs:
        runs.append(run[:1])
        for epoch in run[1:]:
            first, now = len(run[0].keys), len(epoch.keys)
            # A job may change its data between epochs; a factory's loader has no reason to.
            if epoch.whole and first and (not now or (study.recorded is None and 2 * now < first)):
                message = f"{epoch.title} has {count(now, 'sample')}, and the first had {first:,}"
                fix = "something in the loader can be read only once; open the file or generator in __iter__"
                verdicts.append(failed("CORE-04", message, fix))
                continue
            runs[-1].append(epoch)
            if epoch.whole and run[0].whole:
                verdicts.append(passed("CORE-04", "it can be iterated again"))
    if study.traits.once and study.recorded is None:
        why = "the factory returns an iterator, so it was called anew for each epoch, as your loop must do"
        return [unjudged("CORE-04", why)], study.runs
    return [heaviest(verdicts)], runs


def equal_steps(study: Study) -> Iterator[Verdict]:
    if study.world_size > 1:
        yield heaviest(_equal_steps(study, epoch) for epoch in study.epochs)


def _equal_steps(study: Study, epoch: Epoch) -> Verdict:
    if study.options.max_batches and not epoch.whole:
        return unjudged("SHARD-03", _BOUNDED)
    steps = [each.steps for each in epoch.passes]
    # A rank that hangs in its extra step never ends its epoch.
    if any(each.whole and each.steps < max(steps) for each in epoch.passes):
        fix = (
            "give every rank as many batches: pad or drop to one count, as DistributedSampler does, "
            "or end the epoch on all ranks when the first runs out"
        )
        message = f"the ranks take {listing(steps, 16)} steps ({epoch.title})"
        return failed("SHARD-03", message, fix, {"steps": steps})
    if not epoch.whole:
        return unfinished("SHARD-03", _NO_END)
    return passed("SHARD-03", f"every rank takes {count(steps[0], 'step')}")


def true_length(study: Study) -> Iterator[Verdict]:
    id = "SHARD-08" if study.world_size > 1 else "CORE-06"
    why = _BOUNDED if study.options.max_batches else _NO_END
    found = [_true_length(id, each, epoch.title, why) for epoch in study.epochs for each in epoch.passes]
    yield (verdict := heaviest(found))
    # The run on one rank has other settings than the user's, so by itself it accuses nothing.
    if id == "SHARD-08" and verdict.outcome == "fail" and study.baseline is not None:
        alone = _true_length("CORE-06", study.baseline, "as the only rank", why)
        if alone.outcome == "fail":
            yield alone


def _true_length(id: str, each: Pass, title: str, why: str) -> Verdict:
    if each.length is None:
        return passed(id, "it has no len")
    if each.steps > each.length or (each.ended and each.steps < each.length and not each.resumed):
        taken = f"{'' if each.ended else 'at least '}{count(each.steps, 'step')}"
        fix = "make __len__ count this rank's share, with a short last batch for each worker; or remove it"
        return failed(id, f"len is {each.length:,}, but rank {each.rank} takes {taken} ({title})", fix)
    if each.ended and each.steps == each.length:
        return passed(id, "len equals the steps")
    return unfinished(id, why)
