"""The sizes of batches, and how many there are."""

from collections.abc import Sequence

from loaderproof._checkers.counts import contradicts_length, tally, unequal_steps
from loaderproof._checkers.finding import Finding, Findings, where
from loaderproof._history import History
from loaderproof._history.events import Length
from loaderproof._scenarios.base import Scenario
from loaderproof_reports._text import count, listing

_MOST_LISTED = 16


def steps_taken(steps: Sequence[int]) -> str:
    """As in "3 and 2 steps". A list that is cut short could leave out the rank that differs."""
    if len(steps) > _MOST_LISTED:
        return f"from {min(steps):,} to {max(steps):,} steps"
    return f"{listing(steps, _MOST_LISTED)} steps"


def batch_sizes(history: History[Scenario]) -> Findings:
    scenario, stated = history.scenario, history.promises.short_batches
    asked = scenario.batch_size or 1
    remainders = max(scenario.workers, 1) if stated is None else stated
    dropping = "drop_last" in (scenario.feature or "")
    for number, ranks in history.finished().items():
        for epoch in ranks:
            place = where(scenario, number, epoch.rank)
            sizes = [len(step.samples) for step in epoch.steps]
            short = [size for size in sizes if size < asked]
            evidence = {"batches": epoch.batches}
            if any(step.batched != (scenario.batch_size is not None) for step in epoch.steps):
                wanted, came = ("batches", "a lone sample") if scenario.batch_size else ("samples", "a batch")
                yield Finding(f"{wanted} were asked for, but {came} came {place}", evidence)
            elif wrong := [size for size in sizes if not 0 < size <= asked]:
                yield Finding(f"batches of {asked} were asked for, but one held {wrong[0]} {place}", evidence)
            elif len(short) > (0 if dropping else remainders):
                allowed = "they were to be dropped" if dropping else f"the loader states at most {remainders}"
                came = f"{count(len(short), 'short batch')} came, of {listing(short)}"
                yield Finding(f"with batches of {asked}, {came}; {allowed} {place}", evidence)
        found, bound = tally(ranks, scenario.expected_ids), len(ranks) * remainders * (asked - 1)
        if dropping and scenario.ranks == 1 and len(found.lost) > bound:
            message = f"dropping short batches of {asked} lost {count(len(found.lost), 'sample')}"
            yield Finding(f"{message}, but at most {bound} may go {where(scenario, number)}", found.evidence)


def true_length(history: History[Scenario]) -> Findings:
    ended = {(epoch.rank, epoch.number): epoch for epoch in history.epochs if epoch.ended}
    for event in history.of(Length):
        epoch, raised = ended.get((event.rank, event.epoch)), not isinstance(event.length, int)
        if epoch and (raised or contradicts_length(epoch, event.length)):
            said = f"len {'raised' if raised else 'is'} {event.length}"
            place = where(history.scenario, event.epoch, event.rank)
            yield Finding(f"{said}, but the epoch had {count(len(epoch.steps), 'step')} {place}")


def equal_steps(history: History[Scenario]) -> Findings:
    scenario = history.scenario
    for number, ranks in history.finished().items():
        if steps := unequal_steps(ranks):
            data = count(scenario.size, "sample") + (" and a filter" if scenario.filter else "")
            message = f"with {data}, the ranks took {steps_taken(steps)} {where(scenario, number)}"
            yield Finding(message, {"steps": steps, "shares": tally(ranks, ()).evidence["shares"]})
