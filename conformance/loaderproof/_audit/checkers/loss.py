"""Samples that no rank delivers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from loaderproof._audit.checkers.deliveries import counts
from loaderproof._audit.checkers.samples import Samples, droppable
from loaderproof._audit.checkers.verdict import Verdict, failed, heaviest, moot, passed, unchecked, unfinished
from loaderproof._audit.data import AuditData, Epoch
from loaderproof_reports._text import count

_NOT_THE_SPLIT = (
    "they are lost on one rank too, so sharding is not the cause: look for a filter, a swallowed error, a "
    "wrong bound, a packer or buffer that drops what does not fit or is not emptied at the end, or a wrong "
    "--samples"
)


def check(samples: Samples) -> Iterator[Verdict]:
    data, options = samples.data, samples.options
    id = "SHARD-01" if data.world_size > 1 else "MP-01" if (data.traits.workers or 0) > 1 else "CORE-01"
    if options.with_replacement:
        verdict = moot(id, "with --with-replacement, an epoch need not hold every sample")
    elif options.max_batches and not all(epoch.whole for epoch in data.epochs):
        verdict = unchecked(id, "--max-batches ends the epoch early, so loss is not checked")
    elif all(expected_samples(samples, epoch) is None for epoch in data.epochs):
        why = data.no_baseline or "nothing says how many samples there are"
        verdict = unchecked(id, f"{why}; to check loss, pass this one's number as --samples N")
    else:
        verdict = heaviest(_of_epoch(samples, id, samples.shards[epoch]) for epoch in data.epochs)
    if (lost := _lost_on_one_rank(data)) and (
        verdict.failed or (data.identified and not options.with_replacement)
    ):
        found = (
            f"{lost:,} of the {count(options.samples or 0, 'sample')} that --samples names are lost on one "
            "rank with one worker"
        )
        verdict = (
            replace(verdict, requirement="CORE-01", fix=_NOT_THE_SPLIT)
            if verdict.failed
            else failed("CORE-01", found, _NOT_THE_SPLIT)
        )
    yield replace(verdict, check="loss")


def expected_samples(samples: Samples, epoch: Epoch) -> int | None:
    """By the user's word, the run on one rank, or the length of a job's dataset."""
    baseline = samples.data.baseline
    return samples.options.samples or (len(baseline.keys) if baseline and baseline.ended else epoch.offered)


def _lost_on_one_rank(data: AuditData) -> int:
    """0 if it may be a last batch that is dropped."""
    baseline, expected = data.baseline, data.options.samples
    if baseline is None or not baseline.ended or expected is None:
        return 0
    lost, sizes = max(expected - len(baseline.keys), 0), baseline.sizes
    least = float(Epoch("", [baseline], 1).batch)
    if len(set(sizes[:-1].tolist())) > 1:  # packs, of which an unfinished one is seldom large
        least = min(least, 2 * float(sizes.mean()))
    elif len(sizes) > 2 and sizes[-1] < sizes[0]:  # it keeps its short batch
        least = 1
    return lost if lost >= least else 0


def _of_epoch(samples: Samples, id: str, epoch: Epoch | None) -> Verdict:
    if epoch is None:
        return unfinished(id, "the ranks do not form groups of replicas")
    if not epoch.whole:
        return unfinished(id, "no epoch was read to its end by every rank")
    data, stated = samples.data, samples.options.samples
    if (expected := expected_samples(samples, epoch)) is None:
        return unfinished(id, "nothing says how many samples there are; pass their number as --samples N")
    keys, times = epoch.tally
    # Counts are compared, not sets: a loader may choose other samples for each epoch.
    if samples.comparable(epoch):
        delivered = int(np.minimum(times, samples.due(keys)).sum())
        exact = data.identified or samples.duplicates <= len(samples.known) or delivered == times.sum()
    elif data.identified and not samples.duplicates:
        delivered, exact = len(keys), True
    else:
        delivered = int(times.sum())
        exact = samples.can_tell(epoch) and delivered - len(keys) < samples.padding(epoch)
        delivered = len(keys) if exact else delivered
    if not exact:
        delivered = int(times.sum())
    lost, displaced = expected - delivered, int(times.sum()) - delivered
    missing = np.setdiff1d(samples.known, keys, assume_unique=True) if samples.comparable(epoch) else keys[:0]
    measure = (
        "that --samples names" if stated else "that one rank delivers" if data.baseline else "of the dataset"
    )
    found = f"{lost:,} of the {count(expected, 'sample')} {measure}"
    place = f"{samples.examples(missing)} ({epoch.title})"

    crowded_out = min(lost, displaced) >= samples.padding(epoch) and 2 * lost >= displaced
    if crowded_out or not _is_remainder(data, epoch, lost, expected):
        if any(each.resumed for each in epoch.ranks):
            return unfinished(id, "the epoch is short, but the job may have resumed in the middle of it")
        if data.by == "index" and crowded_out and samples.contradicted([epoch]):
            return unchecked(id, f"the dataset may ignore its indices; give {data.id_flag}")
        if stated and not data.identified and not _split_into_samples(epoch):
            return unchecked(id, f"a step may hold one sample or several; give {data.id_flag}")
        # A count that depends on chance proves only a gross loss.
        if 4 * lost >= expected or (exact and _one_size(data)):
            fix = likely_fix(data, epoch, delivered / expected, crowded_out)
            if data.baseline is None and data.traits.own_sampler and not crowded_out:
                fix += (
                    "; or the sampler leaves samples out, and if it is meant to, pass their number as "
                    "--samples N"
                )
            evidence = samples.picture(epoch, lost=missing) | counts(epoch, lost=lost)
            return failed(id, f"{found} are lost{place}", fix, evidence)
        return unchecked(id, "the number of samples varies by chance" if exact else samples.why_not)
    if not exact:
        return unchecked(id, "repeats hide what is lost" if samples.can_tell(epoch) else samples.why_not)
    if stated and lost < 0:
        return unchecked(id, f"{count(delivered, 'sample')} were delivered, more than --samples {stated}")
    if -lost >= samples.dropped + samples.padding(epoch):
        found = f"the ranks deliver {count(delivered, 'sample')} and one rank alone only {expected:,}"
        return unchecked(id, f"{found}; to check loss, pass the true number as --samples N")
    if lost <= 0:
        return passed(id, f"none of the {count(expected, 'sample')} {measure} is lost")
    if len({each.steps for each in epoch.ranks}) > 1:
        return unchecked(id, f"{found} are lost, which is the usual remainder only once the steps are equal")
    if epoch.uneven_batches:
        causes = (
            "either unfinished batches are dropped at the end, or the packer drops samples that do not fit"
        )
        return unchecked(id, f"{found} are lost{place}; {causes}")
    return passed(id, f"no loss but the usual remainder: it drops {found}{place}", notable=True)


def _is_remainder(data: AuditData, epoch: Epoch, lost: int, expected: int) -> bool:
    if lost == expected > 0:
        return False
    traits = epoch.ranks[0].traits
    if data.options.samples and lost > 0 and (_too_small(epoch, expected) or _drops_nothing(epoch)):
        return False
    if traits.indexed and 4 * lost >= expected:
        # These workers make no batches of their own, and a loader that keeps a short batch drops none.
        keeps = traits.batch_size and any((each.sizes < traits.batch_size).any() for each in epoch.ranks)
        return lost < epoch.world_size * (1 if keeps else epoch.batch)
    if 5 * lost >= 2 * expected:
        # Of a small stream, a second split loses less than a batch for each worker too.
        full = _full_batch(data, epoch)
        if all((each.sizes < full).any() for each in epoch.ranks):
            return False
    return lost < droppable(epoch)


def _too_small(epoch: Epoch, expected: int) -> bool:
    """Whether the ranks divide a map-style dataset that has fewer samples than it should."""
    traits = epoch.ranks[0].traits
    if not traits.indexed or not traits.batch_size or traits.size is None:
        return False
    return epoch.size < traits.size + epoch.world_size and traits.size < expected and not epoch.separate


def _drops_nothing(epoch: Epoch) -> bool:
    """One rank has no steps to make equal, and one that keeps a short batch drops none."""
    keeps = (epoch.ranks[0].sizes < epoch.batch).any()
    return epoch.world_size == 1 and bool(keeps) and not epoch.uneven_batches


def _full_batch(data: AuditData, epoch: Epoch) -> int:
    """All of an epoch's batches may be short. But a factory may also divide a global batch by the ranks."""
    if data.baseline is None or epoch.ranks[0].traits.batch_size:
        return epoch.batch
    alone = int(data.baseline.sizes.max(initial=0))
    return epoch.batch if alone // epoch.world_size == epoch.batch else max(alone, epoch.batch)


def _one_size(data: AuditData) -> bool:
    """Whether the number of samples is free of chance, as far as can be seen."""
    if data.baseline is None:
        return True
    nothing_new = bool(np.isin(data.epochs[0].keys, data.baseline.keys).all())
    return nothing_new or len({epoch.size for epoch in data.epochs}) == 1


def _split_into_samples(epoch: Epoch) -> bool:
    largest = max(int(each.sizes.max(initial=0)) for each in epoch.ranks)
    return largest > 1 or epoch.ranks[0].traits.batch_size == 1 or not largest


def likely_fix(data: AuditData, epoch: Epoch, share: float, displaced: bool) -> str:
    if displaced:
        return "the repeated samples take their place; fix the repeats"
    if data.options.samples and _too_small(epoch, data.options.samples):
        size = epoch.ranks[0].traits.size or 0
        return f"the dataset itself holds only {size:,}; look for files that it skips, or a wrong --samples"
    if not share:
        return "there is less than a batch for each rank; turn drop_last off, or use smaller batches"
    if epoch.world_size > 1 and abs(share * epoch.world_size - 1) < 0.25:
        if data.traits.dataloader2 and not data.options.via:
            fix = "tell from_dataset with divides_itself, or leave the split to sharding_filter alone"
            return f"the data is sharded twice; if the dataset divides itself over the ranks, {fix}"
        other = data.options.via.capitalize() if data.options.via else "the sampler or the framework"
        return f"the data is sharded twice; split it by rank either yourself or through {other}, not both"
    return (
        "make the shards of all ranks and workers add up: look for a second split, files that none takes, "
        "or a wrong bound at the end of a shard or file"
    )
