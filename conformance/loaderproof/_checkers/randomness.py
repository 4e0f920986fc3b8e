"""The global generators: what a transform takes from them, and what the caller finds in them."""

from itertools import chain

import numpy as np

from loaderproof._checkers.counts import counted
from loaderproof._checkers.finding import Finding, Findings, where
from loaderproof._history import History
from loaderproof._history.epochs import ProbedEpoch
from loaderproof._history.events import Sample
from loaderproof._probes.samples import GENERATORS
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.seed import BUILDING, GeneratorsSeen
from loaderproof_reports._text import listing


def distinct_random_numbers(history: History[Scenario]) -> Findings:
    """The numbers have 53 bits, so one that comes twice means that a generator's state came twice."""
    first_seen: dict[tuple[str, int], tuple[ProbedEpoch, Sample]] = {}
    # torch keeps 32 bits of a seed, so a loader that seeds each sample repeats a few states by chance.
    pairs = sum(len(epoch.keys) for epoch in history.epochs) ** 2 / 2
    by_chance = 0 if pairs < 2**19 else 6 + 6 * pairs / 2**32
    repeated = _repeated_numbers(history)
    for epoch in sorted(history.epochs, key=lambda epoch: (epoch.number, epoch.rank)):
        for sample in (each for each in epoch.samples if not repeated.isdisjoint(each.random)):
            numbers = dict(zip(GENERATORS, sample.random, strict=True))
            earlier = {
                name: first_seen.setdefault((name, numbers[name]), (epoch, sample)) for name in numbers
            }
            # A sample that comes again in its epoch, as padding, may keep its random numbers.
            repeats = {
                name: (e, s)
                for name, (e, s) in earlier.items()
                if (e.number, s.id) != (epoch.number, sample.id)
            }
            if repeats and (by_chance := by_chance - 1) < 0:
                other_epoch, other = next(iter(repeats.values()))
                who = _between(other_epoch, other, epoch, sample)
                message = (
                    f"{who} got the same random numbers from {listing(repeats)} {where(history.scenario)}"
                )
                yield Finding(message, {"samples": [other.id, sample.id], "draws": numbers})


def _repeated_numbers(history: History[Scenario]) -> set[int]:
    """From any generator. Only the few samples that hold one need a closer look."""
    drawn = chain.from_iterable(sample.random for epoch in history.epochs for sample in epoch.samples)
    numbers, times = counted([np.fromiter(drawn, np.int64)])
    return set(numbers[times > 1].tolist())


def other_random_numbers(first: History[Scenario], second: History[Scenario]) -> Findings:
    for at, name in enumerate(GENERATORS):
        ours, theirs = (
            {each.random[at] for e in run.epochs for each in e.samples} for run in (first, second)
        )
        if len(common := ours & theirs) > len(ours) / 10:
            seeds = f"seeds {first.scenario.seed} and {second.scenario.seed}"
            message = (
                f"{seeds} gave {len(common):,} of {len(ours):,} samples the same random numbers from {name}"
            )
            yield Finding(f"{message} {where(first.scenario)}")


def _between(epoch: ProbedEpoch, sample: Sample, later_epoch: ProbedEpoch, later: Sample) -> str:
    if epoch.number != later_epoch.number:
        return f"epochs {epoch.number} and {later_epoch.number}"
    if epoch.rank != later_epoch.rank:
        return f"ranks {epoch.rank} and {later_epoch.rank}"
    return "two workers" if sample.worker != later.worker else f"samples {sample.id} and {later.id}"


def untouched_generators(history: History[Scenario]) -> Findings:
    for event in history.of(GeneratorsSeen):
        if event.changed and not (event.when == BUILDING and history.promises.seeds_globals):
            message = f"after {event.when}, the caller's state of {listing(event.changed)} had changed"
            yield Finding(f"{message} {where(history.scenario, rank=event.rank)}")
