"""Was each sample delivered once?"""

from collections.abc import Collection
from itertools import pairwise

from loaderproof._checkers.counts import Tally, tally
from loaderproof._checkers.finding import Finding, Findings, where
from loaderproof._history import History
from loaderproof._history.events import Notice
from loaderproof._scenarios.base import Scenario
from loaderproof_reports._text import count, listing, were


def tail_bound(history: History[Scenario]) -> int:
    """The tail that the loader states. Beyond a batch for each rank and worker it is no tail."""
    scenario, stated = history.scenario, history.promises.tail_bound
    if scenario.ranks == 1 or history.promises.tail == "keep":
        return 0
    largest = scenario.ranks * max(scenario.workers, 1) * (scenario.batch_size or 1) - 1
    return scenario.ranks - 1 if stated is None else min(stated, largest)


def whole_epochs(
    history: History[Scenario],
    *,
    since: int = 0,
    loader: str = "main",
    expected: Collection[int] | None = None,
) -> Findings:
    """Each finished epoch holds every sample once and intact, but for the tail over several ranks."""
    scenario, tail, bound = history.scenario, history.promises.tail, tail_bound(history)
    expected = scenario.expected_ids if expected is None else expected
    for number, ranks in history.finished(loader).items():
        if number < since:
            continue
        found = tally(ranks, expected)
        may_lose, may_repeat = bound * (tail == "drop"), bound * (tail == "pad")
        if not found.within(may_lose, may_repeat):
            data, excuse = count(len(expected), "sample"), ""
            if scenario.ranks > 1:
                data += f" on {scenario.ranks} ranks"
                verb = {"drop": "drops", "pad": "pads"}.get(tail)
                excuse = (
                    f"; the loader states that it {verb} at most {bound}" if verb else "; no tail is stated"
                )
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
        shares = {
            f"rank {rank.rank}": [
                sample.id
                for step in rank.steps
                for sample in step.samples[: max(len(step.samples) - step.padding, 0)]
            ]
            for rank in ranks
        }
        if not (found := Tally(shares, scenario.expected_ids)).within():
            premise = f"in evaluation on {scenario.ranks} ranks, marked padding aside"
            yield Finding(f"{premise}, {found} {where(scenario, number)}", found.evidence)


def source_order(history: History[Scenario]) -> Findings:
    """Lost and repeated samples are another requirement's finding."""
    for epoch in history.epochs:
        for earlier, later in pairwise(dict.fromkeys(epoch.ids)):
            if later < earlier:
                message = f"with no shuffle, {earlier} came before {later}"
                yield Finding(f"{message} {where(history.scenario, epoch.number)}", {"order": epoch.ids})


def no_silent_repeats(history: History[Scenario], control: History[Scenario]) -> Findings:
    """A warning counts only if the loader does not give it for the sharded `control` as well."""

    def notices(run: History[Scenario]) -> set[str]:
        # Without digits, since process ids and addresses differ from run to run.
        return {"".join(c for c in event.text if not c.isdigit()) for event in run.of(Notice)}

    if notices(history) - notices(control):
        return
    for number, ranks in history.finished().items():
        if (found := tally(ranks, history.scenario.expected_ids)).surplus:
            message = f"with nothing to shard the stream, {found}, and no warning was given"
            yield Finding(f"{message} {where(history.scenario, number)}", found.evidence)
