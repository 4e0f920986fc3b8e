"""Count an epoch's repeats, and find out where they arise."""

import math
from dataclasses import dataclass, replace

import numpy as np

from loaderproof._audit.checkers.samples import CERTAIN, Samples
from loaderproof._audit.data import Epoch
from loaderproof._checkers.counts import counted, distinct, repeats_in
from loaderproof._history.epochs import Keys

_DUPLICATES = "some samples have equal content, and may be true duplicates; give {}"
_IGNORED = "indices repeat, but with other content, so the dataset may ignore them or augment; give --id"
_GUESSED = "the field that looks like an id repeats, but may not be unique; name the id with --id"
_ENDLESS = "samples come again, but the epoch has no known end, and the stream may have begun another lap"


@dataclass(frozen=True)
class Repeats:
    epoch: Epoch
    """As much of it as was checked."""
    keys: Keys
    in_data: int = 0
    by_workers: int = 0
    by_ranks: int = 0
    remainder: int = 0
    doubt: str = ""
    """Why a count of 0 proves nothing."""


def count_repeats(samples: Samples, epoch: Epoch) -> Repeats:
    if all(each.finite for each in epoch.ranks) or not epoch.repeats:
        return _count(samples, epoch, endless=False)
    found = _count(samples, _first_lap(samples, epoch), endless=True)
    lap_is_known = samples.duplicates and all(
        each.steps >= max(each.workers, 1) for each in found.epoch.ranks
    )
    return (
        found if found.doubt or (lap_is_known and samples.data.identified) else replace(found, doubt=_ENDLESS)
    )


def _first_lap(samples: Samples, epoch: Epoch) -> Epoch:
    """Half of it, since shards may be unequal and the shortest begins again first."""
    if (baseline := samples.data.baseline) is not None:
        lap = _before_a_repeat(baseline.keys) // epoch.world_size
    elif laps := [
        _before_a_repeat(stream) * len(each.streams())
        for each in epoch.ranks
        for stream in each.streams()
        if repeats_in(stream)
    ]:
        lap = min(laps)
    else:
        lap = max(len(each.keys) for each in epoch.ranks)
    return replace(epoch, ranks=[each.head(lap // 2) for each in epoch.ranks])


def _before_a_repeat(keys: Keys) -> int:
    firsts = np.sort(np.unique(keys, return_index=True)[1])
    return int((firsts == np.arange(len(firsts))).sum())


def _count(samples: Samples, epoch: Epoch, endless: bool) -> Repeats:
    data = samples.data
    keys, times = epoch.tally
    if samples.comparable(epoch):
        found = _against(samples, epoch, keys, times, samples.due(keys))
    elif not data.identified or data.baseline is None:
        found = _by_place(samples, epoch, keys[times > 1])
    elif samples.duplicates and not endless and times.max(initial=0) > 1:
        return Repeats(epoch, keys[:0], doubt="samples repeat even on one rank, and not always the same ones")
    else:
        found = _against(samples, epoch, keys, times, np.ones_like(times))
    if (
        (total := found.in_data + found.by_workers + found.by_ranks)
        and not endless
        and _fills_the_end(epoch, total)
    ):
        return Repeats(epoch, found.keys, remainder=total)
    if data.by == "index" and max(found.in_data, found.by_ranks) and samples.contradicted([epoch]):
        return Repeats(epoch, keys[:0], doubt=_IGNORED)
    if data.by == "guess" and found.in_data:
        return replace(found, in_data=0, doubt=_GUESSED)
    if epoch.world_size == 1:
        return replace(found, in_data=found.in_data + found.by_ranks, by_ranks=0)
    return found


def _fills_the_end(epoch: Epoch, repeats: int) -> bool:
    """Whether the repeats only fill up the last batch of each rank and worker."""
    last = len(epoch.ranks[0].streams())
    if not epoch.whole or repeats >= min(epoch.batch * epoch.world_size * last, epoch.size / 4):
        return False
    full = all((each.sizes == epoch.batch).all() and each.steps == epoch.steps for each in epoch.ranks)
    return full and not epoch.between(0, epoch.steps - last).repeats


def _against(samples: Samples, epoch: Epoch, keys: Keys, times: Keys, due: Keys) -> Repeats:
    """It is known how often each sample is due."""
    total, allowed = int(np.maximum(times - due, 0).sum()), samples.padding(epoch)
    found = Repeats(epoch, keys[times > due])
    if total < allowed:
        return replace(found, remainder=total)
    # Few values that come often may be random ones, and a dropped batch may have held copies.
    crowded = samples.duplicates > len(samples.known) and bool((times < due).any())
    if not samples.data.identified and (
        crowded or (samples.duplicates and total < allowed + samples.dropped)
    ):
        return replace(found, doubt=_DUPLICATES.format(samples.data.id_flag))
    # Only a sample that is due once shows whether its copies are on one rank or on several.
    once = due == 1
    counted = once if (times[once] > 1).any() else np.ones_like(once)
    within = 0
    for each in epoch.ranks:
        own, own_times = np.unique(each.keys, return_counts=True)
        at = np.searchsorted(keys, own)
        within += int(np.maximum(own_times - due[at], 0)[counted[at]].sum())
    across = int(np.maximum(times - due, 0)[counted].sum()) - within
    if epoch.ranks[0].traits.indexed or epoch.workers < 2 or within < min(allowed, across):
        return replace(found, by_ranks=total)
    if across < allowed or not once[counted].all():
        return replace(found, by_workers=total)
    return replace(found, by_workers=total - across, by_ranks=across)


def _by_place(samples: Samples, epoch: Epoch, repeated: Keys) -> Repeats:
    """Duplicates in the data fall anywhere, but the copies that sharding makes never share a worker."""
    data, total, allowed = samples.data, epoch.repeats, samples.padding(epoch)
    found = Repeats(epoch, repeated, doubt="" if samples.can_tell(epoch) else samples.why_not)
    if total < allowed:
        return replace(found, remainder=total)
    in_workers = sum(repeats_in(stream) for each in epoch.ranks for stream in each.streams())
    in_ranks = sum(repeats_in(each.keys) for each in epoch.ranks)

    def beyond_chance(apart: int, together: int, places: int) -> int:
        likely = (places - 1) * (2 * together + CERTAIN)
        return apart if places > 1 and apart > max(likely, 2 * samples.duplicates) else 0

    by_workers = beyond_chance(in_ranks - in_workers, in_workers, len(epoch.ranks[0].streams()))
    if data.identified and not in_workers and 4 * in_ranks >= epoch.size:
        by_workers = in_ranks
    by_ranks = beyond_chance(total - in_ranks, in_ranks - by_workers, len(epoch.ranks))
    if not data.identified:
        traits = epoch.ranks[0].traits
        dealt_once = traits.size is not None and epoch.whole and epoch.size < traits.size + allowed
        if traits.order == "sequential" and dealt_once:
            by_ranks = 0  # the data may be laid out so that each rank gets one copy
        doubt = found.doubt if data.baseline else _DUPLICATES.format(data.id_flag)
        return replace(found, by_workers=by_workers, by_ranks=by_ranks, doubt=doubt or samples.why_not)
    if in_ranks == by_workers and total - in_ranks >= allowed:
        by_ranks = total - in_ranks
    rest = total - by_workers - by_ranks
    in_data = rest if rest >= allowed else 0
    doubt = "the samples that repeat in the data hide any others" if in_data else ""
    return replace(found, in_data=in_data, by_workers=by_workers, by_ranks=by_ranks, doubt=doubt)


def too_few_read(samples: Samples, epoch: Epoch) -> str:
    """In a large dataset, ranks that shuffle each in its own way seldom meet within their first batches."""
    first, baseline, ranks = epoch.ranks[0], samples.data.baseline, epoch.world_size
    size = first.traits.size
    if epoch.whole or ranks < 2 or not size or first.traits.order != "shuffled":
        return ""
    enough = math.sqrt(2 * size * (CERTAIN + 2 * ranks) * ranks / (ranks - 1))
    if epoch.size >= min(enough, size / 2) or samples.options.via == "accelerate":
        return ""
    if baseline is None:
        dealt = first.length is not None and first.length * epoch.batch * ranks < 1.5 * size
    else:
        dealt = bool(np.isin(epoch.keys, baseline.keys).all())
    steps = math.ceil(enough / ranks / epoch.batch)
    return (
        "" if dealt else f"too little was read for shards that overlap to show; that takes {steps:,} batches"
    )


def unsharded(samples: Samples, epoch: Epoch) -> bool:
    """Whether the ranks all read the same samples, more or less."""
    baseline = samples.data.baseline
    if baseline is not None and baseline.ended and epoch.whole:
        shards = [len(distinct(each.keys)) for each in epoch.ranks]
        return min(shards) >= 0.75 * len(samples.known)
    return alike(epoch) and not all(each.sampler_divides for each in epoch.ranks)


def alike(epoch: Epoch) -> bool:
    common = min(len(each.keys) for each in epoch.ranks)
    heads = [each.keys[:common] for each in epoch.ranks]
    return min(len(distinct(head)) for head in heads) >= 0.85 * len(counted(heads)[0])
