"""What a job and its successors delivered together, against what one uninterrupted job delivers."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from loaderproof._checkers.counts import Tally, tally
from loaderproof._checkers.delivery import tail_bound
from loaderproof._checkers.finding import Finding, Findings, where
from loaderproof._contract import Promises
from loaderproof._history import History
from loaderproof._history.epochs import ProbedEpoch
from loaderproof._history.events import Raised, Step
from loaderproof._probes.samples import GENERATORS
from loaderproof._scenarios.base import Scenario
from loaderproof_reports._text import count, listing

Attempt = Sequence[ProbedEpoch]
"""The passes that one job committed."""
View = Callable[[Step], Any]


def ids(step: Step) -> list[int]:
    return [sample.id for sample in step.samples]


def draws(step: Step) -> list[list[int]]:
    return [[sample.id, *sample.random] for sample in step.samples]


@dataclass(frozen=True)
class Journey:
    scenario: Scenario
    """That of the first job."""
    attempts: Sequence[Attempt]
    told: str
    """As in "resumed from a state taken after step 2 of epoch 0"."""

    def passes(self, epoch: int) -> list[ProbedEpoch]:
        return [each for attempt in self.attempts for each in attempt if each.number == epoch]


@dataclass(frozen=True)
class Tolerance:
    """How many samples of an epoch may be lost or repeated without the resume being at fault."""

    lost: int = 0
    repeated: int = 0

    def __add__(self, other: "Tolerance") -> "Tolerance":
        return Tolerance(self.lost + other.lost, self.repeated + other.repeated)

    def __or__(self, other: "Tolerance") -> "Tolerance":
        return Tolerance(max(self.lost, other.lost), max(self.repeated, other.repeated))


def stated_tolerance(scenario: Scenario, promises: Promises) -> Tolerance:
    bound = tail_bound(History(scenario, promises, ()))
    return Tolerance(bound * (promises.tail == "drop"), bound * (promises.tail == "pad"))


def usual_tolerance(uninterrupted: History[Scenario]) -> Tolerance:
    """What the loader loses and repeats anyway. Whether it may is the subject of other areas."""
    tolerance = Tolerance()
    for passes in uninterrupted.finished().values():
        found = tally(passes, uninterrupted.scenario.expected_ids)
        tolerance |= Tolerance(len(found.lost), found.surplus)
    return tolerance


def committed(passes: Iterable[ProbedEpoch], epoch: int, steps: int | None) -> Attempt:
    """What a checkpoint covers that was taken after `steps` steps of `epoch`, or after all of them."""
    return [
        replace(each, steps=each.steps[:steps]) if each.number == epoch else each
        for each in passes
        if each.number <= epoch
    ]


def stream(passes: Iterable[ProbedEpoch], view: View = ids) -> dict[tuple[int, int], list[Any]]:
    """The steps of each epoch and rank, joined over the jobs."""
    joined: dict[tuple[int, int], list[Any]] = {}
    for each in passes:
        joined.setdefault((each.number, each.rank), []).extend(map(view, each.steps))
    return joined


def begins(whole: Iterable[ProbedEpoch], attempt: Attempt) -> bool:
    """Whether each pass of `attempt` is the beginning of the same pass of `whole`."""
    full = stream(whole)
    return all(full.get(key, [])[: len(steps)] == steps for key, steps in stream(attempt).items())


def each_sample_once(
    journey: Journey, epochs: Iterable[int], expected: Collection[int], tolerance: Tolerance
) -> Findings:
    for epoch in epochs:
        found = Tally(_shares(journey, epoch), expected)
        if not found.within(tolerance.lost, tolerance.repeated):
            noun = (
                "sample" if (len(found.lost) or len(found.repeated) or len(found.foreign)) == 1 else "samples"
            )
            what = _gist(journey, epoch) or f"{noun} {found}"
            yield Finding(f"{journey.told}, {what} {where(journey.scenario, epoch)}", found.evidence)


def _gist(journey: Journey, epoch: int) -> str | None:
    """Names the two commonest faults, which a list of samples would only imply."""
    *earlier, final = (
        [id for each in attempt if each.number == epoch for id in each.ids] for attempt in journey.attempts
    )
    before, size = sum(map(len, earlier)), len(journey.scenario.expected_ids)
    if not before and not final:
        return "the whole epoch was skipped"
    if before and len(set(final)) == size:
        return f"the epoch began again: all {count(size, 'sample')} came, after {before:,} had been delivered"
    return None


def _shares(journey: Journey, epoch: int) -> dict[str, list[int]]:
    return {
        f"job {job}, rank {each.rank}": each.ids
        for job, attempt in enumerate(journey.attempts, 1)
        for each in sorted(attempt, key=lambda each: each.rank)
        if each.number == epoch
    }


def same_steps(journey: Journey, epochs: Iterable[int], uninterrupted: Sequence[ProbedEpoch]) -> Findings:
    for epoch, rank, step, wanted, got in _differences(journey, epochs, uninterrupted, ids):
        said = [listing(each) if each else "nothing" for each in (got, wanted)]
        message = f"{journey.told}, step {step} gave {said[0]} where the uninterrupted run gives {said[1]}"
        theirs = {
            f"uninterrupted, rank {each.rank}": each.ids for each in uninterrupted if each.number == epoch
        }
        evidence = {"shares": Tally(_shares(journey, epoch) | theirs, ()).evidence["shares"]}
        yield Finding(f"{message} {where(journey.scenario, epoch, rank)}", evidence)


def same_draws(journey: Journey, epochs: Iterable[int], uninterrupted: Sequence[ProbedEpoch]) -> Findings:
    """Assumes the same steps."""
    for epoch, rank, step, wanted, got in _differences(journey, epochs, uninterrupted, draws):
        theirs, ours = next((a, b) for a, b in zip(wanted, got, strict=True) if a != b)
        names = [name for name, a, b in zip(GENERATORS, theirs[1:], ours[1:], strict=True) if a != b]
        yield Finding(
            f"{journey.told}, sample {ours[0]} of step {step} got other draws from {listing(names)} "
            f"than in the uninterrupted run {where(journey.scenario, epoch, rank)}",
            {"uninterrupted": theirs[1:], "resumed": ours[1:]},
        )


def _differences(
    journey: Journey, epochs: Iterable[int], uninterrupted: Sequence[ProbedEpoch], view: View
) -> Iterable[tuple[int, int, int, Any, Any]]:
    """The first step that differs in each pass, counted from 1."""
    whole = stream(uninterrupted, view)
    for epoch in epochs:
        joined = stream(journey.passes(epoch), view)
        for rank in range(journey.scenario.ranks):
            pairs = zip_longest(whole.get((epoch, rank), []), joined.get((epoch, rank), []))
            for step, (wanted, got) in enumerate(pairs, 1):
                if wanted != got:
                    yield epoch, rank, step, wanted, got
                    break


def refused(history: History[Scenario]) -> bool:
    """Whether a rank's loader raised before it had delivered anything."""
    if history.breakdown is None or history.breakdown.kind != "raised":
        return False
    first = history.of(Raised)[0]
    delivered = any(step.rank == first.rank for step in history.of(Step))
    return not delivered and first.type != "Misdelivery"
