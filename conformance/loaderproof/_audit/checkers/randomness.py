"""The same random numbers in different workers or ranks."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise

from loaderproof._audit.checkers.order import shuffles
from loaderproof._audit.checkers.samples import CERTAIN, Samples, shared_order, surprise
from loaderproof._audit.checkers.verdict import Verdict, failed, passed, unchecked
from loaderproof._audit.data import AuditData, Epoch, FieldDigests
from loaderproof._checkers.counts import distinct

Worker = tuple[int, int]
"""A rank and one of its workers."""

_ID = "SEED-05"
_NO_RANDOMNESS = "no random numbers were seen"
_EACH_EPOCH = (
    "the generator is seeded or copied alike in every epoch; in worker_init_fn, seed it from "
    "torch.utils.data.get_worker_info().seed, which is new in each epoch unless torch is seeded alike "
    "before each"
)
_EACH_START = (
    "each start seeds the generator alike; save its state in the checkpoint and restore it, or seed it from "
    "the epoch's number before each epoch"
)
# Only the first batch is followed, and with no workers the loop can still change the generator after it.
_RESTORED_LATE = (
    "So do the later ones, unless the job restores the generator after that batch, as the transformers "
    "Trainer does; if it does not, seed the generator from the step at which the job resumes"
)
_HEAD = 64


def check(samples: Samples) -> Iterator[Verdict]:
    data = samples.data
    if data.recorded is None:
        drawn = _drawn_fields(data.digests)
        yield _in_fields(data, drawn) or _in_traces(samples, bool(drawn)) or _unseen(samples, bool(drawn))
    elif data.watched:
        yield (
            _in_generators(samples)
            or _in_fields(data, _drawn_fields(data.digests))
            or _after_a_restart(data)
            or _alike_at_first(data)
            or _cleared(data)
        )


def _in_generators(samples: Samples) -> Verdict | None:
    """Two batches that find a generator in one state, and leave it in one state, drew the same numbers."""
    data = samples.data
    for run in data.runs:
        earlier: dict[tuple[str, tuple[int, int]], Epoch] = {}
        for epoch in run:
            used: dict[str, dict[Worker, tuple[int, int]]] = defaultdict(dict)
            for each in epoch.ranks:
                for worker, generators in each.generators.items():
                    for name, states in generators.items():
                        used[name][each.rank, worker] = states
            for name, streams in used.items():
                if pair := _sharing(data, streams):
                    return _finding(data, pair, f"from {name}")
                for states in streams.values():
                    first = earlier.setdefault((name, states), epoch)
                    if first is not epoch and (
                        shared_order(first, epoch) is None or epoch.ranks[0].trained_at
                    ):
                        return failed(
                            _ID,
                            f"{first.title} and {epoch.title} use the same random numbers from {name}",
                            _EACH_EPOCH,
                        )
    return None


def _after_a_restart(data: AuditData) -> Verdict | None:
    """A job that seeds at its start, and restores no generator, draws its first epochs' numbers again."""
    earlier: dict[tuple[str, tuple[int, int], int], Epoch] = {}
    doubt = None
    for run in data.runs:
        restored = any(each.loads for epoch in run for each in epoch.ranks)
        own = {
            (name, states, epoch.world_size): epoch
            for epoch in reversed(run)
            for each in epoch.ranks
            for generators in each.generators.values()
            for name, states in generators.items()
        }
        for key, epoch in reversed(own.items()):
            if not restored or key not in earlier or (other := _other_epochs(earlier[key], epoch)) is False:
                continue
            again = f"the random numbers of {earlier[key].title} again, from {key[0]}"
            if other is None:
                doubt = unchecked(
                    _ID, f"{epoch.title} uses {again}; unless it continues that epoch, {_EACH_START}"
                )
            elif epoch.workers or not epoch.ranks[0].resumed:
                return failed(_ID, f"{epoch.title} uses {again}", _EACH_START)
            else:
                doubt = unchecked(_ID, f"the first batch of {epoch.title} uses {again}. {_RESTORED_LATE}")
        earlier |= own
    return doubt


def _other_epochs(earlier: Epoch, later: Epoch) -> bool | None:
    """Whether the later one neither redoes nor continues the earlier one, or None if nothing tells."""
    one, other = earlier.ranks[0], later.ranks[0]
    if one.label is not None and other.label is not None:
        return one.label != other.label
    if shared_order(earlier, later) is not None:
        return False
    if not other.resumed:
        return True
    return None if one.loop is None or other.loop is None else one.loop != other.loop


def _alike_at_first(data: AuditData) -> Verdict | None:
    """Samples that take different amounts of random numbers leave a generator's copies unlike."""
    for epoch in data.epochs:
        found: dict[str, dict[Worker, int]] = defaultdict(dict)
        for each in epoch.ranks:
            for worker, generators in each.generators.items():
                for name, (before, _) in generators.items():
                    found[name][each.rank, worker] = before
        for name, streams in found.items():
            if pair := _sharing(data, streams):
                finding = _finding(data, pair, f"from {name}")
                return unchecked(_ID, f"{finding.message}, unless each sample seeds it anew; {finding.fix}")
    return None


def _cleared(data: AuditData) -> Verdict:
    seen = [each.generators for each in data.rank_epochs if each.generators]
    if not seen:
        why = (
            "random numbers are followed only in a map-style DataLoader of torch, with forked workers or none"
        )
        return unchecked(_ID, f"{why}; audit a factory with --id")
    used = any(generators for workers in seen for generators in workers.values())
    return passed(
        _ID,
        "each worker, rank and epoch begins with random numbers of its own"
        if used
        else f"{_NO_RANDOMNESS} in the first batches",
    )


def _sharing(data: AuditData, streams: Mapping[Worker, Hashable]) -> tuple[Worker, Worker] | None:
    """Two streams with one signature. The replicas of a model are meant to use the same random numbers."""
    groups: dict[Hashable, list[Worker]] = defaultdict(list)
    for stream, signature in sorted(streams.items(), key=lambda pair: pair[0]):
        groups[signature].append(stream)
    for group in groups.values():
        if siblings := [pair for pair in pairwise(group) if pair[0][0] == pair[1][0]]:
            return siblings[0]
        if len(group) > data.options.replicas:
            return group[0], group[-1]
    return None


def _finding(data: AuditData, pair: tuple[Worker, Worker], what: str) -> Verdict:
    (rank, worker), (other_rank, other_worker) = pair
    if rank == other_rank:
        who = f"workers {worker} and {other_worker}"
        fix = (
            "each worker has a copy of one generator; in worker_init_fn, make it anew from "
            "torch.utils.data.get_worker_info().seed"
        )
    else:
        who = f"ranks {rank} and {other_rank}"
        fix = (
            "add the data-parallel rank to the seed of the generator and the workers, but not to the "
            "sampler's; LOCAL_RANK is not enough on several nodes"
        )
        if worker != other_worker:
            who = f"worker {worker} of rank {rank} and worker {other_worker} of rank {other_rank}"
            fix = (
                "the sum of rank and worker is the same for both; seed with rank * num_workers + worker, "
                "or from get_worker_info().seed"
            )
        elif data.options.replicas == 1:
            fix += (
                ". If these ranks are parts of one model, as with pipeline or tensor parallelism, they "
                "must keep one seed: pass --replicas N"
            )
    return failed(_ID, f"{who} use the same random numbers {what}", fix)


def _counts_up(values: Sequence[int]) -> bool:
    """A constant or a counter, such as a worker's number or a position."""
    return len({later - earlier for earlier, later in pairwise(values)}) <= 2


def _is_drawn(values: Sequence[int]) -> bool:
    return len(set(values)) > 1 and (len(set(values)) == 2 or not _counts_up(values))


def _drawn_fields(digests: Sequence[FieldDigests]) -> list[str]:
    """Those that differ between two deliveries of one sample, and not by their padding."""
    first: dict[tuple[str, int, int], int] = {}
    varying, irregular = set(), set()
    for seen in digests:
        for name, marks in seen.fields.items():
            if not _counts_up([mark for _, mark in marks]):
                irregular.add(name)
            for id, (size, mark) in zip(seen.ids, marks, strict=True):
                if first.setdefault((name, id, size), mark) != mark:
                    varying.add(name)
    return sorted(varying & irregular)


def _in_fields(data: AuditData, drawn: Sequence[str]) -> Verdict | None:
    """A field that is a random number and nothing else shows the same values beside other samples."""
    for name in drawn:
        seen = {(s.rank, s.worker): s for s in data.digests if s.epoch == 0 and name in s.fields}
        common = min([_HEAD, *(len(each.ids) for each in seen.values())])
        heads = {
            stream: tuple(mark for _, mark in each.fields[name][:common]) for stream, each in seen.items()
        }
        telling = {
            stream: head
            for stream, head in heads.items()
            if surprise(head) >= CERTAIN and not _counts_up(head)
        }
        if (pair := _sharing(data, telling)) and seen[pair[0]].ids[:common] != seen[pair[1]].ids[:common]:
            return _finding(data, pair, _in_field(name))
    return None


def _in_field(name: str) -> str:
    return f"in the batch's {name!r}" if name else "in their samples"


def _in_traces(samples: Samples, drawn: bool) -> Verdict | None:
    """Workers that are dealt indices were given the same ones each time, so all that varies is drawn."""
    data = samples.data
    series: dict[tuple[str, int, int], dict[Worker, list[int]]] = defaultdict(lambda: defaultdict(list))
    states: dict[str, dict[Worker, list[int]]] = defaultdict(lambda: defaultdict(list))
    for event in data.traces:
        stream = event.rank, event.worker
        for name, marks in event.fields.items():
            for row, (_, mark) in enumerate(marks):
                series[name, row, event.epoch][stream].append(mark)
        for name, state in event.states.items() if event.epoch == 0 else ():
            states[name][stream].append(state)

    varying = telling = recurring = False
    for (name, row, epoch), streams in series.items():
        drew = {stream: tuple(values) for stream, values in streams.items() if _is_drawn(values)}
        sure = {stream: values for stream, values in drew.items() if surprise(values) >= CERTAIN}
        if pair := _sharing(data, sure):
            return _finding(data, pair, _in_field(name))
        varying, telling = varying or bool(drew), telling or bool(sure)
        earlier = series.get((name, row, epoch - 1), {})
        recurring |= not set(sure.values()).isdisjoint(map(tuple, earlier.values()))

    in_use = {
        name: used
        for name, streams in states.items()
        if (used := {stream: tuple(seen[:2]) for stream, seen in streams.items() if len(set(seen)) > 1})
    }
    shared = {name: pair for name, streams in in_use.items() if (pair := _sharing(data, streams))}
    # A stream may share a generator by right, to shuffle before it splits, and draw from another.
    if shared and (varying or (drawn and not series and len(shared) == len(in_use))):
        name, pair = next(iter(shared.items()))
        return _finding(data, pair, f"from {name}")
    if not series:
        return None
    if recurring:
        found = "workers and ranks have their own random numbers, but the same ones again in the next epoch"
        if shuffles(samples):
            return failed(_ID, found, f"{_EACH_EPOCH}. If the loader is for evaluation, pass --evaluation")
        return unchecked(_ID, f"{found}; for training, seed them from get_worker_info().seed or the epoch")
    if varying and not telling:
        return unchecked(_ID, "the random numbers change a sample too seldom to be compared")
    return passed(_ID, "each worker and rank has random numbers of its own" if varying else _NO_RANDOMNESS)


def _unseen(samples: Samples, drawn: bool) -> Verdict:
    data = samples.data
    if drawn:
        found = "no two workers or ranks were seen to use the same random numbers"
        return unchecked(_ID, f"{found}, but only a DataLoader over a map-style dataset can be cleared of it")
    if data.identified:
        alone = {id for seen in data.digests if seen.epoch is None for id in seen.ids}
        # The first worker's first sample may have the same random numbers in every run.
        if any(alone.intersection(s.ids[1:]) for s in data.digests if s.epoch is not None):
            return passed(_ID, _NO_RANDOMNESS)
        return unchecked(
            _ID, "no sample was seen in two runs, so its random numbers cannot be told from its data"
        )
    if not all(map(samples.can_tell, data.epochs)):
        return unchecked(_ID, samples.why_not)
    if any(epoch.whole and 4 * len(distinct(epoch.keys)) < 3 * len(samples.known) for epoch in data.epochs):
        return unchecked(_ID, "without --id, repeated random numbers cannot be told from repeated samples")
    return passed(_ID, _NO_RANDOMNESS)
