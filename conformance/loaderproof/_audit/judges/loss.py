"""Samples that no rank delivers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from loaderproof._audit.judges.samples import Samples, droppable
from loaderproof._audit.judges.verdict import Verdict, failed, heaviest, passed, unfinished, unjudged
from loaderproof._audit.study import Epoch, Study
from loaderproof_reports._text import count


def judge(samples: Samples) -> Iterator[Verdict]:
    study, options = samples.study, samples.options
    id = "SHARD-01" if study.world_size > 1 else "MP-01" if (study.traits.workers or 0) > 1 else "CORE-01"
    if options.with_replacement:
        verdict = unjudged(id, "with --with-replacement, an epoch need not hold every sample")
    elif options.max_batches and not all(epoch.whole for epoch in study.epochs):
        verdict = unjudged(id, "--max-batches ends the epoch early, so loss is not judged")
    elif options.samples is None and not (study.baseline and study.baseline.ended):
        why = study.no_baseline or "nothing says how many samples there are"
        verdict = unjudged(id, f"{why}; to judge loss, pass this one's number as --samples N")
    else:
        verdict = heaviest(_of_epoch(samples, id, samples.shares[epoch]) for epoch in study.epochs)
    if verdict.outcome == "fail" and _short_on_one_rank(study):
        fix = "they are lost on one rank too: look for a filter, a swallowed error or a wrong --samples"
        verdict = replace(verdict, requirement="CORE-01", fix=fix)
    yield replace(verdict, check="loss")


def _short_on_one_rank(study: Study) -> bool:
    baseline, expected = study.baseline, study.options.samples
    if baseline is None or not baseline.ended or expected is None:
        return False
    return expected - len(baseline.keys) >= Epoch("", [baseline], 1).batch


def _of_epoch(samples: Samples, id: str, epoch: Epoch | None) -> Verdict:
    if epoch is None or not epoch.whole:
        return unfinished(id, "no epoch was read to its end by every rank")
    study, stated = samples.study, samples.options.samples
    expected = stated or len(samples.known) + samples.duplicates
    keys, times = np.unique(epoch.keys, return_counts=True)
    # Counts are compared, not sets: a loader may choose other samples for each epoch.
    if samples.comparable(epoch):
        delivered = int(np.minimum(times, samples.due(keys)).sum())
        exact = study.identified or samples.duplicates <= len(samples.known) or delivered == times.sum()
    elif study.identified and not samples.duplicates:
        delivered, exact = len(keys), True
    else:
        delivered = int(times.sum())
        exact = samples.can_tell(epoch) and delivered - len(keys) < samples.padding(epoch)
        delivered = len(keys) if exact else delivered
    if not exact:
        delivered = int(times.sum())
    lost, displaced = expected - delivered, int(times.sum()) - delivered
    missing = np.setdiff1d(samples.known, keys, assume_unique=True)
    missing = missing if samples.comparable(epoch) else missing[:0]
    measure = "that --samples names" if stated else "that one rank delivers"
    found = f"{lost:,} of the {count(expected, 'sample')} {measure}"
    place = f"{samples.examples(missing)} ({epoch.title})"

    crowded_out = min(lost, displaced) >= samples.padding(epoch) and 2 * lost >= displaced
    if crowded_out or not _is_tail(study, epoch, lost, expected):
        if any(each.resumed for each in epoch.passes):
            return unfinished(id, "the epoch is short, but the job may have resumed in the middle of it")
        if stated and not study.identified and not _split_into_samples(epoch):
            return unjudged(id, f"a step may hold one sample or several; give {study.id_flag}")
        # A count that depends on chance proves only a gross loss.
        if 4 * lost >= expected or (exact and _one_size(study)):
            fix = _fix(study, epoch, delivered / expected, crowded_out)
            evidence = samples.picture(epoch, lost=missing)
            return failed(id, f"{found} are lost{place}", fix, evidence)
        return unjudged(id, "the number of samples varies by chance" if exact else samples.why_not)
    if not exact:
        return unjudged(id, "repeats hide what is lost" if samples.can_tell(epoch) else samples.why_not)
    if stated and lost < 0:
        return unjudged(id, f"{count(delivered, 'sample')} were delivered, more than --samples {stated}")
    if -lost >= samples.dropped + samples.padding(epoch):
        found = f"the ranks deliver {count(delivered, 'sample')} and one rank alone only {expected:,}"
        return unjudged(id, f"{found}; to judge loss, pass the true number as --samples N")
    if lost <= 0:
        return passed(id, f"none of the {count(expected, 'sample')} {measure} is lost")
    if len({each.steps for each in epoch.passes}) > 1:
        return unjudged(id, f"{found} are lost, which is the usual tail only once the steps are equal")
    return passed(id, f"no loss but the usual tail: it drops {found}{place}", notable=True)


def _is_tail(study: Study, epoch: Epoch, lost: int, expected: int) -> bool:
    if lost == expected > 0:
        return False
    traits = epoch.passes[0].traits
    if traits.indexed and 4 * lost >= expected:
        # These workers make no batches of their own, and a loader that keeps a short batch drops none.
        keeps = traits.batch_size and any((each.sizes < traits.batch_size).any() for each in epoch.passes)
        return lost < epoch.world_size * (1 if keeps else epoch.batch)
    if 5 * lost >= 2 * expected:
        # Of a small stream, a second split loses less than a batch for each worker too.
        full = _full_batch(study, epoch)
        if all((each.sizes < full).any() for each in epoch.passes):
            return False
    return lost < droppable(epoch)


def _full_batch(study: Study, epoch: Epoch) -> int:
    """All of an epoch's batches may be short. But a factory may also divide a global batch by the ranks."""
    if study.baseline is None or epoch.passes[0].traits.batch_size:
        return epoch.batch
    alone = int(study.baseline.sizes.max(initial=0))
    return epoch.batch if alone // epoch.world_size == epoch.batch else max(alone, epoch.batch)


def _one_size(study: Study) -> bool:
    """Whether the number of samples is free of chance, as far as can be seen."""
    if study.baseline is None:
        return True
    nothing_new = bool(np.isin(study.epochs[0].keys, study.baseline.keys).all())
    return nothing_new or len({len(epoch.keys) for epoch in study.epochs}) == 1


def _split_into_samples(epoch: Epoch) -> bool:
    largest = max(int(each.sizes.max(initial=0)) for each in epoch.passes)
    return largest > 1 or epoch.passes[0].traits.batch_size == 1 or not largest


def _fix(study: Study, epoch: Epoch, share: float, displaced: bool) -> str:
    if displaced:
        return "the repeated samples take their place; mend the repeats"
    if not share:
        return "there is less than a batch for each rank; turn drop_last off, or use smaller batches"
    if epoch.world_size > 1 and abs(share * epoch.world_size - 1) < 0.25:
        if study.traits.dataloader2 and not study.options.via:
            fix = "tell from_dataset with divides_itself, or leave the split to sharding_filter alone"
            return f"the data is sharded twice; if the dataset divides itself over the ranks, {fix}"
        other = study.options.via.capitalize() if study.options.via else "the sampler or the framework"
        return f"the data is sharded twice; split it by rank either yourself or through {other}, not both"
    return (
        "make the shares of all ranks and workers add up: look for a second split, or files that none takes"
    )
