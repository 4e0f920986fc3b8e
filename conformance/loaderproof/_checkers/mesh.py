"""Ranks that hold the same data-parallel position, and the data-parallel job that they make."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

from loaderproof._checkers.finding import Finding, Findings, where
from loaderproof._history import History
from loaderproof._history.epochs import ProbedEpoch
from loaderproof._probes.samples import GENERATORS
from loaderproof._scenarios.mesh import Meshed
from loaderproof_reports._text import listing


def data_parallel_groups(history: History[Meshed]) -> list[History[Meshed]]:
    """What each data-parallel group did, as the history of a job of that many ranks."""
    positions = history.scenario.positions
    scenario = replace(history.scenario, ranks=len(positions), mesh=f"dp{len(positions)}")
    return [
        replace(
            history,
            scenario=scenario,
            events=[
                replace(each, rank=group.index(each.rank)) for each in history.events if each.rank in group
            ],
        )
        for group in zip(*positions, strict=True)
    ]


def _replicas(history: History[Meshed]) -> Iterator[tuple[ProbedEpoch, ProbedEpoch, str]]:
    """Each rank's epoch beside that of the first rank at its position, and the words for the two."""
    scenario = history.scenario
    for epochs in history.by_epoch().values():
        by_rank = {epoch.rank: epoch for epoch in epochs}
        for position, (first, *others) in enumerate(scenario.positions):
            for other in others:
                who = f"ranks {first} and {other} hold data-parallel position {position} of {scenario.mesh}"
                yield by_rank[first], by_rank[other], who


def same_samples(history: History[Meshed]) -> Findings:
    for one, other, who in _replicas(history):
        for step, batches in enumerate(zip_longest(one.batches, other.batches), 1):
            if batches[0] != batches[1]:
                got = [listing(batch) if batch else "nothing" for batch in batches]
                message = f"{who}, but step {step} gave one {got[0]}, and the other {got[1]}"
                shards = {f"rank {each.rank}": each.ids for each in (one, other)}
                yield Finding(f"{message} {where(history.scenario, one.number)}", {"shares": shards})
                break


def same_random_numbers(history: History[Meshed]) -> Findings:
    """Assumes the same samples."""
    for one, other, who in _replicas(history):
        for ours, theirs in zip(one.samples, other.samples, strict=True):
            pairs = zip(GENERATORS, ours.random, theirs.random, strict=True)
            if names := [name for name, a, b in pairs if a != b]:
                message = (
                    f"{who}, but got different random numbers from {listing(names)} for sample {ours.id}"
                )
                yield Finding(f"{message} {where(history.scenario, one.number)}")
                break
