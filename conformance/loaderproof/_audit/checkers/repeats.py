"""Samples that come more than once: in the data, across workers or across ranks."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from loaderproof._audit.checkers.counting import Repeats, alike, count_repeats, too_few_read, unsharded
from loaderproof._audit.checkers.datasets import difference
from loaderproof._audit.checkers.deliveries import counts
from loaderproof._audit.checkers.samples import CERTAIN, Samples, shared_order, surprise
from loaderproof._audit.checkers.verdict import Verdict, failed, heaviest, moot, passed, unchecked, unfinished
from loaderproof._audit.data import AuditData, Epoch
from loaderproof._checkers.counts import repeats_in
from loaderproof_reports._text import count

NO_SHARDING = "no sharding: "
SAME_SHARD = "every rank reads the same shard: "

_IN_DATA = (
    "remove the duplicates from the data or the sampler; if they are meant, pass --with-replacement, "
    "and if the id is not unique, name another"
)
_BY_WORKERS = (
    "each worker runs the whole of an IterableDataset; in __iter__, keep only the shard of "
    "torch.utils.data.get_worker_info()"
)
_WORKERS_OVERLAP = (
    "the workers' shards overlap. If the stream shuffles before it splits, all workers and ranks must "
    "shuffle with one seed; otherwise check the bounds of the split, and that it covers every source"
)
_BY_GRAPH_WORKERS = (
    "each worker runs the whole graph; add sharding_filter, or correct from_dataset's divides_itself"
)
_VIA = "If Lightning or Accelerate shards it for you, pass --via lightning or --via accelerate"
ONE_SHUFFLE = (
    "shuffle with one seed on all ranks, such as seed + epoch and never seed + rank, and then split; sort "
    "any list that comes from a set or a directory, and do not shard or seed by hash() of a string"
)
_DRIFT = (
    "the shuffle uses a generator that is alike on all ranks only at first, such as torch's global one, "
    "which dropout and augmentation advance differently. Give the sampler a generator of its own, seeded "
    "with seed + epoch"
)
_ONE_EPOCH = "give set_epoch the same number on every rank, and call it on every rank"
BY_NODE = (
    "shard by the global rank and world size (RANK and WORLD_SIZE), not by LOCAL_RANK or the devices of one "
    "node, and keep the node's rank out of the shuffle's seed"
)
_OVERLAP = (
    "the ranks' shards overlap, or some ranks have the same one; check their bounds, their stride and their "
    "padding, and that every part of the data is split by the global rank and world size"
)
_HEAD = 256
_MOST_STREAMS = 256


def check(samples: Samples) -> Iterator[Verdict]:
    data = samples.data
    ids = ["CORE-01"] + ["MP-01"] * any(each.workers > 1 for each in data.rank_epochs)
    ids += ["SHARD-01"] * (data.world_size > 1)
    if data.options.with_replacement:
        verdicts = [moot(id, "it samples with replacement, so repeats are meant") for id in ids]
    else:
        verdicts = [verdict for epoch in data.epochs for verdict in _of_epoch(samples, epoch)]
        verdicts += _on_one_rank(samples)
    for id in [*ids, "SEED-06"]:
        if own := [verdict for verdict in verdicts if verdict.requirement == id]:
            yield replace(heaviest(own), check="repeats" * (id != "SEED-06"))
    endless = not any(each.finite for each in data.rank_epochs)
    if len(ids) > 1 and (data.options.with_replacement or endless):
        yield heaviest(_own_sequences(samples, epoch) for epoch in data.epochs)


def _on_one_rank(samples: Samples) -> Iterator[Verdict]:
    data, baseline = samples.data, samples.data.baseline
    if baseline is None or not samples.duplicates:
        return
    if not baseline.finite:
        yield unchecked(
            "CORE-01", "samples come again on one rank, but the stream may have begun another lap"
        )
    elif data.identified or data.repeated_indices:
        keys, times = np.unique(baseline.keys, return_counts=True)
        repeats = samples.duplicates if data.identified else data.repeated_indices
        message = f"{repeats:,} of {count(len(baseline.keys), 'sample')} repeat in the data or its sampler"
        alone, again = Epoch("on one rank", [baseline], 1), keys[times > 1]
        evidence = samples.picture(alone, repeated=again) | counts(alone, repeated=repeats, keys=again)
        where = f"{samples.examples(keys[times > 1])} (on one rank with {count(baseline.workers, 'worker')})"
        yield failed("CORE-01", message + where, _IN_DATA, evidence)
    else:
        found = f"{samples.duplicates:,} of {count(len(baseline.keys), 'sample')} repeat another's content"
        yield unchecked("CORE-01", f"{found} on one rank too, and may be true duplicates; give --id")


def _of_epoch(samples: Samples, whole: Epoch) -> Iterator[Verdict]:
    if (epoch := samples.shards[whole]) is None:
        yield _stray_replicas(samples, whole)
        yield from (unfinished(id, "the ranks do not form groups of replicas") for id in ("CORE-01", "MP-01"))
        return
    found = count_repeats(samples, epoch)
    delivered = count(found.epoch.size, "sample")
    place = f"{samples.examples(found.keys)} ({epoch.title})"
    scope = f"among {delivered}" if epoch.whole else f"among the first {delivered}"

    def verdict(id: str, repeats: int, where: str, fix: str, cause: str = "") -> Verdict:
        if repeats:
            message = f"{cause}{repeats:,} of {delivered} delivered are repeats {where}{place}"
            total = found.in_data + found.by_workers + found.by_ranks
            evidence = counts(found.epoch, repeated=total, keys=found.keys)
            return failed(id, message, fix, samples.picture(found.epoch, repeated=found.keys) | evidence)
        if found.doubt:
            hint = _as_if_unsharded(samples.data, epoch) if id == "SHARD-01" else ""
            return (unchecked if epoch.whole else unfinished)(id, found.doubt + hint)
        if id == "SHARD-01" and not epoch.attended:
            return unfinished(id, f"only {len(epoch.ranks)} of {epoch.world_size} ranks have recorded it")
        if not found.epoch.size:
            return unfinished(id, "no sample was delivered")
        if id == "SHARD-01" and epoch.separate:
            return unchecked(
                id, "each rank has a dataset of its own, so their indices cannot be compared; give --id"
            )
        if id == "SHARD-01" and (why := too_few_read(samples, epoch)):
            return unfinished(id, why)
        if id == "SHARD-01" and found.remainder:
            remainder = f"{count(found.remainder, 'sample')} repeated to even out the ranks{place}"
            return passed(id, f"no repeats {where} but the usual remainder: {remainder}", notable=True)
        return passed(id, f"no repeats {where} {scope}")

    yield verdict("CORE-01", found.in_data, "in the data", _IN_DATA)
    yield verdict("MP-01", found.by_workers, "across workers", _worker_cause(samples.data, found))
    cause, fix = _cause(samples, found) if found.by_ranks else ("", "")
    yield (across := verdict("SHARD-01", found.by_ranks, "across ranks", fix, cause))
    if fix in (ONE_SHUFFLE, _DRIFT, _ONE_EPOCH):
        message = f"the ranks shuffle each in its own way, so their shards overlap by chance ({epoch.title})"
        yield failed("SEED-06", message, fix, across.evidence)


def _as_if_unsharded(data: AuditData, epoch: Epoch) -> str:
    """No proof, since each rank may have data of its own."""
    alone = data.baseline
    if alone is None or not (alone.ended and epoch.whole and epoch.world_size > 1):
        return ""
    if any(len(each.keys) < 0.9 * len(alone.keys) for each in epoch.ranks):
        return ""
    found = ". Each rank delivers as much as one rank alone, as if it were not sharded"
    return found if data.options.via else f"{found}. {_VIA}"


def _cause(samples: Samples, found: Repeats) -> tuple[str, str]:
    data, epoch = samples.data, found.epoch
    if unsharded(samples, epoch):
        return NO_SHARDING, how_to_shard(data)
    nodes = data.recorded is not None and len({each.local_rank for each in epoch.ranks} - {None}) in range(
        1, len(epoch.ranks)
    )
    if alike(epoch):
        return SAME_SHARD, "give the sampler or the dataset each process's own rank" + f": {BY_NODE}" * nodes
    if nodes and _alike_by_local_rank(epoch):
        return "the ranks with one local rank read the same shard: ", BY_NODE
    first = data.epochs[0]
    if differing := difference(epoch) or difference(first):
        return "", differing[1]
    if len({each.label for each in epoch.ranks}) > 1:
        return "", _ONE_EPOCH
    earlier = samples.without_replicas(first)
    if (
        earlier.whole
        and earlier.repeats - samples.duplicates < samples.padding(earlier)
        and samples.can_tell(first)
        and _scattered(found)
    ):
        return "", _DRIFT
    reordered = any(shared_order(run[0], later) is None for run in data.runs for later in run[1:2])
    shuffled = reordered or data.traits.order in ("shuffled", "flagged") or _scattered(found)
    if epoch.whole and shuffled and not _more_than_once(samples, found):
        return "", ONE_SHUFFLE
    if epoch.whole and _more_than_once(samples, found):
        return "", _OVERLAP
    return "", f"if the data is split by rank, {ONE_SHUFFLE}; otherwise {how_to_shard(data)}"


def _more_than_once(samples: Samples, found: Repeats) -> bool:
    """Separate shuffles lose as many samples as they repeat. Shards that are too large lose none."""
    baseline, epoch = samples.data.baseline, found.epoch
    expected = samples.options.samples or (
        len(baseline.keys) if baseline and baseline.ended else epoch.offered
    )
    return expected is not None and 2 * (epoch.size - expected) > found.by_ranks


def _alike_by_local_rank(epoch: Epoch) -> bool:
    peers = [each for each in epoch.ranks if each.local_rank == epoch.ranks[0].local_rank]
    return len(peers) > 1 and alike(replace(epoch, ranks=peers))


def _worker_cause(data: AuditData, found: Repeats) -> str:
    """Workers that each read everything repeat all but one worker's part. Fewer mean a bad split."""
    epoch = found.epoch
    within = sum(repeats_in(each.keys) for each in epoch.ranks)
    if within >= 0.85 * epoch.size * (1 - 1 / max(epoch.workers, 2)):
        return how_to_split_workers(data)
    return _WORKERS_OVERLAP if epoch.whole else f"either {how_to_split_workers(data)}; or {_WORKERS_OVERLAP}"


def how_to_split_workers(data: AuditData) -> str:
    return _BY_GRAPH_WORKERS if data.traits.dataloader2 else _BY_WORKERS


def _scattered(found: Repeats) -> bool:
    """Slices that overlap do so in one stretch, and separate shuffles all over."""
    shared = np.isin(found.epoch.ranks[0].keys, found.keys)
    return int((shared[1:] != shared[:-1]).sum()) > 4


def how_to_shard(data: AuditData) -> str:
    fix = "use a DistributedSampler" if data.traits.indexed else "keep only each rank's shard of the stream"
    if data.traits.dataloader2:
        fix = "use sharding_filter and a DistributedReadingService"
    if data.recorded is not None:
        fix += (
            ". Under Accelerate, iterate what prepare() returns"
            if data.watched
            else ". Under Accelerate, record what prepare() returns"
        )
    elif data.options.via is None:
        fix += f". {_VIA}"
    else:
        fix += f", since {data.options.via.capitalize()} leaves this loader as it is"
    return f"{fix}. For model parallelism, pass --replicas N"


def _stray_replicas(samples: Samples, epoch: Epoch) -> Verdict:
    if not epoch.attended:
        return unfinished("SHARD-01", f"only {len(epoch.ranks)} of {epoch.world_size} ranks have recorded it")
    if not samples.can_tell(epoch):
        return unchecked("SHARD-01", samples.why_not)
    groups = f"groups of {samples.options.replicas} that get the same samples"
    fix = "split by the data-parallel rank and size, not by the global ones; or correct --replicas"
    return failed("SHARD-01", f"the ranks do not form {groups} ({epoch.title})", fix, samples.picture(epoch))


def _own_sequences(samples: Samples, whole: Epoch) -> Verdict:
    """Where repeats are allowed or cannot be counted, one whole sequence that comes twice still shows."""
    if (epoch := samples.shards[whole]) is None:
        return unfinished("SHARD-11", "the ranks do not form groups of replicas")
    streams = [
        (each.rank, worker, stream[:_HEAD].tolist())
        for each in epoch.ranks
        for worker, stream in enumerate(each.streams())
    ]
    doubt = "" if samples.can_tell(epoch) else samples.why_not
    for (rank, worker, one), (other_rank, other_worker, other) in combinations(streams[:_MOST_STREAMS], 2):
        if (head := one[: len(other)]) != other[: len(head)]:
            continue
        if samples.data.by == "index" and samples.contradicted([epoch]):
            doubt = f"ranks have the same indices, but with other content; give {samples.data.id_flag}"
            break
        if surprise(head) < CERTAIN:
            doubt = "too few samples were read to tell two workers' sequences apart"
            continue
        who = (
            f"workers {worker} and {other_worker}" if rank == other_rank else f"ranks {rank} and {other_rank}"
        )
        fix = "split the stream by rank and by worker, or seed its sampling with both"
        if samples.data.traits.indexed:
            fix = (
                "the sampler is not distributed: seed it with the data-parallel rank, and give each rank "
                "its part of the draws"
            )
        if rank != other_rank and samples.data.recorded is None and samples.options.via is None:
            fix += f". {_VIA}"
        message = f"{NO_SHARDING}{who} deliver the same sequence of samples ({epoch.title})"
        return failed("SHARD-11", message, fix, samples.picture(epoch))
    if doubt or not epoch.attended:
        return unfinished("SHARD-11", doubt or "not every rank has recorded it")
    return passed("SHARD-11", "each rank and worker has a sequence of its own")
