"""Was each sample delivered once?"""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from loaderproof._checkers.counts import Tally, tally
from loaderproof._checkers.finding import Finding, Findings, where
from loaderproof._contract import Promises
from loaderproof._history import History
from loaderproof._history.events import Notice
from loaderproof._scenarios.base import Scenario
from loaderproof_reports._text import count, listing, were


@dataclass(frozen=True)
class Tolerance:
    """How many samples of an epoch may be lost or repeated."""

    lost: int = 0
    repeated: int = 0

    def __add__(self, other: "Tolerance") -> "Tolerance":
        return Tolerance(self.lost + other.lost, self.repeated + other.repeated)

    def __or__(self, other: "Tolerance") -> "Tolerance":
        return Tolerance(max(self.lost, other.lost), max(self.repeated, other.repeated))


def stated_tolerance(scenario: Scenario, promises: Promises, *, resized: bool = False) -> Tolerance:
    """The remainder that the loader states. Beyond a batch for each rank and worker it is no remainder.

    One rank has none, unless the job was `resized` to it and must keep the settings that it had on several.
    """
    largest = scenario.ranks * max(scenario.workers, 1) * (scenario.batch_size or 1) - 1
    bound = scenario.ranks - 1 if promises.tail_bound is None else min(promises.tail_bound, largest)
    bound *= scenario.ranks > 1 or resized
    return Tolerance(bound * (promises.tail == "drop"), bound * (promises.tail == "pad"))


def whole_epochs(
    history: History[Scenario],
    *,
    since: int = 0,
    loader: str = "main",
    expected: Collection[int] | None = None,
) -> Findings:
    """Each finished epoch holds every sample once and intact, but for the remainder over several ranks."""
    scenario, allowed = history.scenario, stated_tolerance(history.scenario, history.promises)
    expected = scenario.expected_ids if expected is None else expected
    for number, ranks in history.finished(loader).items():
        if number < since:
            continue
        if not (found := tally(ranks, expected)).within(allowed.lost, allowed.repeated):
            data, excuse = count(len(expected), "sample"), ""
            if scenario.ranks > 1:
                data += f" on {scenario.ranks} ranks"
                verb = {"drop": "drops", "pad": "pads"}.get(history.promises.tail)
                stated = f"; the loader states that it {verb} at most {allowed.lost + allowed.repeated}"
                excuse = stated if verb else "; no remainder is stated"
            yield Finding(f"of {data}, {found}{excuse} {where(scenario, number)}", found.evidence)
        if damaged := sorted({each.id for rank in ranks for each in rank.samples if not each.intact}):
            message = f"{were(damaged)} delivered with changed content {where(scenario, number)}"
            yield Finding(message, {"damaged": damaged})


def even_split(history: History[Scenario]) -> Findings:
    scenario = history.scenario
    premise = f"{count(scenario.size, 'sample')} divide evenly over {scenario.ranks} ranks, but"
    for number, ranks in history.finished().items():
        found, sizes = tally(ranks, scenario.expected_ids), [len(rank.ids) for rank in ranks]
        if not found.within():
            yield Finding(f"{premise} {found} {where(scenario, number)}", found.evidence)
        elif len(set(sizes)) > 1:
            yield Finding(f"{premise} they got {listing(sizes)} {where(scenario, number)}", found.evidence)


def once_but_for_marked_padding(history: History[Scenario]) -> Findings:
    scenario = history.scenario
    for number, ranks in history.finished().items():
        shards = {
            f"rank {rank.rank}": [
                sample.id
                for step in rank.steps
                for sample in step.samples[: max(len(step.samples) - step.padding, 0)]
            ]
            for rank in ranks
        }
        if not (found := Tally(shards, scenario.expected_ids)).within():
            premise = f"in evaluation on {scenario.ranks} ranks, marked padding aside"
            yield Finding(f"{premise}, {found} {where(scenario, number)}", found.evidence)


def source_order(history: History[Scenario]) -> Findings:
    """Lost and repeated samples are another requirement's finding."""
    for epoch in history.epochs:
        for earlier, later in pairwise(dict.fromkeys(epoch.ids)):
            if later < earlier:
                message = f"with no shuffle, {earlier} came before {later}"
                yield Finding(f"{message} {where(history.scenario, epoch.number)}", {"order": epoch.ids})


def warned(history: History[Scenario], control: History[Scenario]) -> bool:
    """A warning counts only if the loader does not give it for the harmless `control` as well."""

    def notices(run: History[Scenario]) -> set[str]:
        # Without digits, since process ids and addresses differ from run to run.
        return {"".join(c for c in event.text if not c.isdigit()) for event in run.of(Notice)}

    return bool(notices(history) - notices(control))


def no_silent_repeats(history: History[Scenario], control: History[Scenario]) -> Findings:
    if warned(history, control):
        return
    # Also in an epoch that an error ended: a refusal counts only before the first repeat.
    for number, ranks in history.by_epoch().items():
        if (found := tally(ranks, history.scenario.expected_ids)).surplus:
            message = (
                f"with nothing to shard the stream, {were(found.repeated.tolist())} delivered more than once"
            )
            yield Finding(
                f"{message}, and no warning was given {where(history.scenario, number)}", found.evidence
            )


def loses_only_the_excess(history: History[Scenario], unfiltered: History[Scenario] | None) -> Findings:
    """Behind a filter, ranks may stop with the one that keeps least. `unfiltered` shows their shards."""
    scenario, kept = history.scenario, set(history.scenario.expected_ids)
    # A step may be a short batch of each worker.
    short = max(scenario.workers, 1) * ((scenario.batch_size or 1) - 1)
    for number, ranks in history.finished().items():
        found, place = tally(ranks, kept), where(scenario, number)
        if len(found.foreign) or (found.surplus and history.promises.tail != "pad"):
            yield Finding(f"behind a filter, {found} {place}", found.evidence)
        elif unfiltered is not None:
            least = min(len(kept.intersection(rank.ids)) for rank in unfiltered.by_epoch()[number])
            if (got := len(kept) - len(found.lost)) < (least - short - 1) * scenario.ranks:
                message = (
                    f"the filter leaves every rank {least} samples or more, but the ranks delivered {got}"
                )
                yield Finding(f"{message} in all {place}", found.evidence)
