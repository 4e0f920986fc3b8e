"""The same random draws in different workers or ranks."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise

from loaderproof._audit.judges.samples import CERTAIN, Samples, distinct, surprise
from loaderproof._audit.judges.verdict import Verdict, failed, passed, unjudged
from loaderproof._audit.study import Sighting, Study

Lane = tuple[int, int]
"""A rank and one of its workers."""

_ID = "SEED-05"
_NO_DRAWS = "no random draws were seen"
_HEAD = 64


def judge(samples: Samples) -> Iterator[Verdict]:
    study = samples.study
    if study.recorded is None:
        drawn = _drawn_fields(study.sightings)
        yield _in_fields(study, drawn) or _in_traces(study, bool(drawn)) or _unseen(samples, bool(drawn))


def _sharing(study: Study, lanes: Mapping[Lane, Hashable]) -> tuple[Lane, Lane] | None:
    """Two lanes with one signature. The replicas of a model are meant to draw alike."""
    groups: dict[Hashable, list[Lane]] = defaultdict(list)
    for lane, signature in sorted(lanes.items(), key=lambda pair: pair[0]):
        groups[signature].append(lane)
    for group in groups.values():
        if siblings := [pair for pair in pairwise(group) if pair[0][0] == pair[1][0]]:
            return siblings[0]
        if len(group) > study.options.replicas:
            return group[0], group[-1]
    return None


def _finding(pair: tuple[Lane, Lane], what: str) -> Verdict:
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
            "add the rank to the draws' seed, as in torch.manual_seed(seed + rank), but not to the sampler's"
        )
    return failed(_ID, f"{who} make the same random draws {what}", fix)


def _counts_up(values: Sequence[int]) -> bool:
    """A constant or a counter, such as a worker's number or a position."""
    return len({later - earlier for earlier, later in pairwise(values)}) <= 2


def _is_drawn(values: Sequence[int]) -> bool:
    return len(set(values)) > 1 and (len(set(values)) == 2 or not _counts_up(values))


def _drawn_fields(sightings: Sequence[Sighting]) -> list[str]:
    """Those that differ between two sightings of one sample, and not by their padding."""
    first: dict[tuple[str, int, int], int] = {}
    varying, irregular = set(), set()
    for sighting in sightings:
        for name, marks in sighting.fields.items():
            if not _counts_up([mark for _, mark in marks]):
                irregular.add(name)
            for id, (size, mark) in zip(sighting.ids, marks, strict=True):
                if first.setdefault((name, id, size), mark) != mark:
                    varying.add(name)
    return sorted(varying & irregular)


def _in_fields(study: Study, drawn: Sequence[str]) -> Verdict | None:
    """A field that is a draw and nothing else shows the same values beside other samples."""
    for name in drawn:
        seen = {(s.rank, s.worker): s for s in study.sightings if s.epoch == 0 and name in s.fields}
        common = min([_HEAD, *(len(each.ids) for each in seen.values())])
        heads = {lane: tuple(mark for _, mark in each.fields[name][:common]) for lane, each in seen.items()}
        telling = {
            lane: head for lane, head in heads.items() if surprise(head) >= CERTAIN and not _counts_up(head)
        }
        if (pair := _sharing(study, telling)) and seen[pair[0]].ids[:common] != seen[pair[1]].ids[:common]:
            return _finding(pair, _in_field(name))
    return None


def _in_field(name: str) -> str:
    return f"in the batch's {name!r}" if name else "in their samples"


def _in_traces(study: Study, drawn: bool) -> Verdict | None:
    """Workers that are dealt indices were given the same ones each time, so all that varies is drawn."""
    series: dict[tuple[str, int, int], dict[Lane, list[int]]] = defaultdict(lambda: defaultdict(list))
    states: dict[str, dict[Lane, list[int]]] = defaultdict(lambda: defaultdict(list))
    for event in study.traces:
        lane = event["rank"], event["worker"]
        for name, marks in event["fields"].items():
            for row, (_, mark) in enumerate(marks):
                series[name, row, event["epoch"]][lane].append(mark)
        for name, state in event["states"].items() if event["epoch"] == 0 else ():
            states[name][lane].append(state)

    varying = telling = recurring = False
    for (name, row, epoch), lanes in series.items():
        drew = {lane: tuple(values) for lane, values in lanes.items() if _is_drawn(values)}
        sure = {lane: values for lane, values in drew.items() if surprise(values) >= CERTAIN}
        if pair := _sharing(study, sure):
            return _finding(pair, _in_field(name))
        varying, telling = varying or bool(drew), telling or bool(sure)
        earlier = series.get((name, row, epoch - 1), {})
        recurring |= any(values == tuple(earlier.get(lane, ())) for lane, values in sure.items())

    in_use = {
        name: used
        for name, lanes in states.items()
        if (used := {lane: tuple(seen[:2]) for lane, seen in lanes.items() if len(set(seen)) > 1})
    }
    shared = {name: pair for name, lanes in in_use.items() if (pair := _sharing(study, lanes))}
    # A stream may share a generator by right, to shuffle before it splits, and draw from another.
    if shared and (varying or (drawn and not series and len(shared) == len(in_use))):
        name, pair = next(iter(shared.items()))
        return _finding(pair, f"from {name}")
    if not series:
        return None
    if recurring:
        found = "workers and ranks draw differently, but draw the same again in the next epoch"
        return unjudged(_ID, f"{found}; for training, seed them from get_worker_info().seed or the epoch")
    if varying and not telling:
        return unjudged(_ID, "the draws change a sample too seldom to be compared")
    return passed(_ID, "each worker and rank makes draws of its own" if varying else _NO_DRAWS)


def _unseen(samples: Samples, drawn: bool) -> Verdict:
    study = samples.study
    if drawn:
        found = "no two workers or ranks were seen to draw alike"
        return unjudged(_ID, f"{found}, but only a DataLoader over a map-style dataset can be cleared of it")
    if study.identified:
        alone = {id for sighting in study.sightings if sighting.epoch is None for id in sighting.ids}
        # The first worker's first sample may have the same draws in every run.
        if any(alone.intersection(s.ids[1:]) for s in study.sightings if s.epoch is not None):
            return passed(_ID, _NO_DRAWS)
        return unjudged(_ID, "no sample was seen in two runs, so its draws cannot be told from its data")
    if not all(map(samples.can_tell, study.epochs)):
        return unjudged(_ID, samples.why_not)
    if any(epoch.whole and 4 * len(distinct(epoch.keys)) < 3 * len(samples.known) for epoch in study.epochs):
        return unjudged(_ID, "without --id, repeated draws cannot be told from repeated samples")
    return passed(_ID, _NO_DRAWS)
