"""Compare the streams of two runs, of two epochs or of two shards."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations, product, zip_longest
from typing import Any

from loaderproof._checkers.finding import Finding, Findings, where
from loaderproof._history import History
from loaderproof._history.epochs import ProbedEpoch
from loaderproof._probes.samples import GENERATORS
from loaderproof._scenarios.base import Scenario
from loaderproof_reports._text import listing

# Two shuffles of this many samples agree by chance once in 479 million.
TELLING_LENGTH = 12
_MOST_IDS = 1000  # in evidence


def holds(findings: Findings) -> bool:
    return next(findings, None) is None


def _paired(first: History[Scenario], second: History[Scenario]) -> list[tuple[ProbedEpoch, ProbedEpoch]]:
    others = second.by_epoch()
    return [
        pair for number, ranks in first.by_epoch().items() for pair in zip(ranks, others[number], strict=True)
    ]


def same_order(first: History[Scenario], second: History[Scenario], change: str) -> Findings:
    """`change` says how the second run differs, as in "in a new process"."""
    for one, other in _paired(first, second):
        for step, (was, now) in enumerate(zip_longest(one.batches, other.batches)):
            if was != now:
                message = f"{change}, step {step} held {_batch(now)} instead of {_batch(was)}"
                place = where(second.scenario, one.number, one.rank)
                yield Finding(
                    f"{message} {place}", {"first": one.ids[:_MOST_IDS], "second": other.ids[:_MOST_IDS]}
                )


def _batch(ids: list[int] | None) -> str:
    return listing(ids) if ids else "nothing"


def same_random_numbers(first: History[Scenario], second: History[Scenario], change: str) -> Findings:
    """By sample, so that another order alone is no finding."""
    for one, other in _paired(first, second):
        before = {sample.id: sample.random for sample in one.samples}
        for sample_id, numbers in {sample.id: sample.random for sample in other.samples}.items():
            pairs = zip(GENERATORS, before.get(sample_id, numbers), numbers, strict=True)
            if changed := [name for name, was, now in pairs if was != now]:
                message = (
                    f"{change}, the random numbers from {listing(changed)} for sample {sample_id} were others"
                )
                yield Finding(f"{message} {where(second.scenario, one.number, one.rank)}")


def same_where_repeatable(
    base: History[Scenario], again: History[Scenario], changed: History[Scenario], change: str
) -> Findings:
    """Whatever a mere repeat of `base` keeps, `changed` keeps too."""
    if holds(same_order(base, again, change)):
        yield from same_order(base, changed, change)
        if base.scenario.draws and holds(same_random_numbers(base, again, change)):
            yield from same_random_numbers(base, changed, change)


def alike(one: Sequence[Any], other: Sequence[Any]) -> bool:
    """The same for as long as both last, and for too long to be chance."""
    length = min(len(one), len(other))
    return length >= TELLING_LENGTH and one[:length] == other[:length]


def other_order(first: History[Scenario], second: History[Scenario], *, same_epoch: bool = True) -> Findings:
    """No epoch of the second run has the order of the same epoch of the first, or else of any other."""
    ours, theirs = ([(epoch, epoch.ids) for epoch in run.epochs] for run in (first, second))
    for (other, other_ids), (one, ids) in product(theirs, ours):
        if one.rank == other.rank and (one.number == other.number) == same_epoch and alike(ids, other_ids):
            said = f"seed {second.scenario.seed}, epoch {other.number} has the order of"
            place = where(first.scenario, rank=one.rank)
            message = f"{said} seed {first.scenario.seed}, epoch {one.number} {place}"
            yield Finding(message, {"order": ids[:_MOST_IDS]})


def _repeats_between_epochs(
    history: History[Scenario], same: Callable[[ProbedEpoch, ProbedEpoch], bool]
) -> list[tuple[ProbedEpoch, ProbedEpoch]]:
    pairs = combinations(history.by_epoch().values(), 2)
    return [(one, other) for ranks in pairs for one, other in zip(*ranks, strict=True) if same(one, other)]


def new_order_each_epoch(history: History[Scenario]) -> Findings:
    seeded = "never seeded" if history.scenario.seed is None else "seeded once"
    for one, other in _repeats_between_epochs(history, lambda one, other: alike(one.ids, other.ids)):
        message = f"{seeded}, epoch {other.number} has the order of epoch {one.number}"
        yield Finding(f"{message} {where(history.scenario, rank=one.rank)}", {"order": one.ids[:_MOST_IDS]})


def new_shard_each_epoch(history: History[Scenario]) -> Findings:
    scenario = history.scenario
    repeats = _repeats_between_epochs(history, lambda one, other: set(one.ids) == set(other.ids))
    ranks_alike = Counter((one.number, other.number) for one, other in repeats)
    # Among many ranks and epochs, one rank that is dealt whole files gets the same ones again by chance.
    telling = 1 if scenario.ranks * scenario.epochs <= 9 else max(scenario.ranks // 2, 2)
    for one, other in repeats:
        if ranks_alike[one.number, other.number] < telling:
            continue
        message = (
            f"rank {one.rank} got the same {len(one.ids)} samples in epochs {one.number} and {other.number}"
        )
        yield Finding(f"{message} {where(history.scenario)}", {"share": sorted(one.ids)[:_MOST_IDS]})


def shards(ranks: Sequence[ProbedEpoch]) -> dict[str, list[int]]:
    """What each process delivered. Threads are not told apart, since they may share one stream."""
    found: dict[str, list[int]] = {}
    for epoch in ranks:
        pids = list(dict.fromkeys(sample.pid for sample in epoch.samples))
        for sample in epoch.samples:
            worker = f", worker {pids.index(sample.pid)}" if len(pids) > 1 else ""
            found.setdefault(f"rank {epoch.rank}{worker}", []).append(sample.id)
    return found


def own_shuffle_in_each_shard(history: History[Scenario]) -> Findings:
    for number, ranks in history.finished().items():
        moves = {name: [sorted(ids).index(each) for each in ids] for name, ids in shards(ranks).items()}
        for (name, one), (other_name, other) in combinations(moves.items(), 2):
            if alike(one, other):
                message = f"after the split, ({name}) and ({other_name}) shuffled their shards alike"
                yield Finding(f"{message} {where(history.scenario, number)}", {"permutation": one})


def own_sequence_in_each_shard(history: History[Scenario]) -> Findings:
    for ranks in history.by_epoch().values():
        sequences = shards(ranks)
        for (name, one), (other_name, other) in combinations(sequences.items(), 2):
            if alike(one, other):
                message = f"({name}) and ({other_name}) gave the same endless sequence: {listing(one)}"
                yield Finding(f"{message} {where(history.scenario)}", {"shares": sequences})
