"""What a job and its successors delivered together, against what one uninterrupted job delivers."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from typing import Any

from loaderproof._checkers.counts import Tally, tally
from loaderproof._checkers.delivery import Tolerance
from loaderproof._checkers.finding import Finding, Findings, where
from loaderproof._history import History
from loaderproof._history.epochs import ProbedEpoch
from loaderproof._history.events import Raised, Step
from loaderproof._probes.samples import GENERATORS
from loaderproof._scenarios.base import Scenario
from loaderproof_reports._text import count, listing

Attempt = Sequence[ProbedEpoch]
"""The epochs that one job committed."""
View = Callable[[Step], Any]


def ids(step: Step) -> list[int]:
    return [sample.id for sample in step.samples]


def numbers(step: Step) -> list[list[int]]:
    return [[sample.id, *sample.random] for sample in step.samples]


@dataclass(frozen=True)
class Resumption:
    scenario: Scenario
    """That of the first job."""
    attempts: Sequence[Attempt]
    how: str
    """As in "resumed from a state taken after step 2 of epoch 0"."""

    def epochs(self, epoch: int) -> list[ProbedEpoch]:
        return [each for attempt in self.attempts for each in attempt if each.number == epoch]


def usual_tolerance(uninterrupted: History[Scenario]) -> Tolerance:
    """What the loader loses and repeats anyway. Whether it may is the subject of other areas."""
    tolerance = Tolerance()
    for rank_epochs in uninterrupted.finished().values():
        found = tally(rank_epochs, uninterrupted.scenario.expected_ids)
        tolerance |= Tolerance(len(found.lost), found.surplus)
    return tolerance


def committed(rank_epochs: Iterable[ProbedEpoch], epoch: int, steps: int | None) -> Attempt:
    """What a checkpoint covers that was taken after `steps` steps of `epoch`, or after all of them."""
    return [
        replace(each, steps=each.steps[:steps]) if each.number == epoch else each
        for each in rank_epochs
        if each.number <= epoch
    ]


def stream(rank_epochs: Iterable[ProbedEpoch], view: View = ids) -> dict[tuple[int, int], list[Any]]:
    """The steps of each epoch and rank, joined over the jobs."""
    joined: dict[tuple[int, int], list[Any]] = {}
    for each in rank_epochs:
        joined.setdefault((each.number, each.rank), []).extend(map(view, each.steps))
    return joined


def begins(whole: Iterable[ProbedEpoch], attempt: Attempt) -> bool:
    """Whether each epoch of `attempt` is the beginning of the same epoch of `whole`."""
    full = stream(whole)
    return all(full.get(key, [])[: len(steps)] == steps for key, steps in stream(attempt).items())


def each_sample_once(
    resumption: Resumption, epochs: Iterable[int], expected: Collection[int], tolerance: Tolerance
) -> Findings:
    for epoch in epochs:
        found = Tally(_shards(resumption, epoch), expected)
        if not found.within(tolerance.lost, tolerance.repeated):
            noun = (
                "sample" if (len(found.lost) or len(found.repeated) or len(found.foreign)) == 1 else "samples"
            )
            what = _gist(resumption, epoch) or f"{noun} {found}"
            yield Finding(f"{resumption.how}, {what} {where(resumption.scenario, epoch)}", found.evidence)


def _gist(resumption: Resumption, epoch: int) -> str | None:
    """Names the two commonest faults, which a list of samples would only imply."""
    *earlier, final = (
        [id for each in attempt if each.number == epoch for id in each.ids] for attempt in resumption.attempts
    )
    before, size = sum(map(len, earlier)), len(resumption.scenario.expected_ids)
    if not before and not final:
        return "the whole epoch was skipped"
    # A position that is rounded down to the global batch of another world size may look the same.
    scenario, ranks = resumption.scenario, len({each.rank for each in resumption.attempts[-1]})
    rounded = ranks != scenario.ranks and before < ranks * (scenario.batch_size or 1)
    if before and not rounded and len(set(final)) == size:
        return f"the epoch began again: all {count(size, 'sample')} came, after {before:,} had been delivered"
    return None


def _shards(resumption: Resumption, epoch: int) -> dict[str, list[int]]:
    return {
        f"job {job}, rank {each.rank}": each.ids
        for job, attempt in enumerate(resumption.attempts, 1)
        for each in sorted(attempt, key=lambda each: each.rank)
        if each.number == epoch
    }


def same_steps(
    resumption: Resumption, epochs: Iterable[int], uninterrupted: Sequence[ProbedEpoch]
) -> Findings:
    for epoch, rank, step, wanted, got in _differences(resumption, epochs, uninterrupted, ids):
        ours, due = (listing(each) if each else "nothing" for each in (got, wanted))
        message = f"{resumption.how}, step {step} gave {ours} where the uninterrupted run gives {due}"
        theirs = {
            f"uninterrupted, rank {each.rank}": each.ids for each in uninterrupted if each.number == epoch
        }
        evidence = {"shares": Tally(_shards(resumption, epoch) | theirs, ()).evidence["shares"]}
        yield Finding(f"{message} {where(resumption.scenario, epoch, rank)}", evidence)


def same_random_numbers(
    resumption: Resumption, epochs: Iterable[int], uninterrupted: Sequence[ProbedEpoch]
) -> Findings:
    """Assumes that the steps are the same."""
    for epoch, rank, step, wanted, got in _differences(resumption, epochs, uninterrupted, numbers):
        theirs, ours = next((a, b) for a, b in zip(wanted, got, strict=True) if a != b)
        names = [name for name, a, b in zip(GENERATORS, theirs[1:], ours[1:], strict=True) if a != b]
        yield Finding(
            f"{resumption.how}, sample {ours[0]} of step {step} got other random numbers "
            f"from {listing(names)} than in the uninterrupted run {where(resumption.scenario, epoch, rank)}",
            {"uninterrupted": theirs[1:], "resumed": ours[1:]},
        )


def _differences(
    resumption: Resumption, epochs: Iterable[int], uninterrupted: Sequence[ProbedEpoch], view: View
) -> Iterable[tuple[int, int, int, Any, Any]]:
    """The first step that differs in each epoch of each rank, counted from 1."""
    whole = stream(uninterrupted, view)
    for epoch in epochs:
        joined = stream(resumption.epochs(epoch), view)
        for rank in range(resumption.scenario.ranks):
            pairs = zip_longest(whole.get((epoch, rank), []), joined.get((epoch, rank), []))
            # Each job leaves an endless stream after its own count of steps, so the last one reads further.
            compared = resumption.scenario.abandon if epoch == 0 else None
            for step, (wanted, got) in enumerate(islice(pairs, compared), 1):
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
