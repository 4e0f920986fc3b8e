"""Compare runs and shards, and demand of them only what the loader can keep."""

from dataclasses import replace
from typing import Any

from loaderproof._checkers import streams
from loaderproof._checkers.delivery import stated_tolerance, whole_epochs
from loaderproof._contract import Unsupported
from loaderproof._harness.controller.harness import BrokeDown, Harness
from loaderproof._history import History
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.seed import SlowWorker
from loaderproof._suite.cases import assume, expect
from loaderproof._suite.sweeps import seeded
from loaderproof_reports._text import count

ONE_SLOW_WORKER = SlowWorker(size=48, workers=2, batch_size=4, shuffle=True)


def expect_same_stream(harness: Harness, base: Scenario, changed: History[Scenario], change: str) -> None:
    findings = list(streams.same_where_repeatable(harness.run(base), harness.run(base, 1), changed, change))
    # Workers that race may agree in two runs by chance, and not in a third.
    if findings and not (base.workers > 1 and _order_depends_on_timing(harness)):
        expect(findings)


def assume_delivered(history: History[Any]) -> None:
    """A loader that delivers little breaks few rules. What it loses is the finding of another requirement."""
    scenario, ranks = history.scenario, history.by_epoch().get(0, [])
    due = len(scenario.expected_ids) - stated_tolerance(scenario, history.promises).lost
    if "drop_last" in (scenario.feature or ""):
        due -= scenario.ranks * max(scenario.workers, 1) * ((scenario.batch_size or 1) - 1)
    got = len({id for epoch in ranks for id in epoch.ids})
    whole = all(epoch.ended for epoch in ranks)
    assume(not whole or 2 * got >= due, f"only {got:,} of {count(scenario.size, 'sample')} were delivered")


def assume_it_delivers(harness: Harness, control: Scenario) -> None:
    """The control of a case in which no sample is due, and which a loader would pass by doing nothing."""
    history = harness.attempt(control)
    assume(not history.breakdown, "the loader fails as soon as it has samples to deliver")
    assume_delivered(history)


def assume_it_works(harness: Harness, scenario: Scenario) -> None:
    """The control of a case that an error passes: with no fault planted, the loader must raise none."""
    control = harness.attempt(Scenario(workers=scenario.workers, start_method=scenario.start_method))
    assume(is_whole(control), "the loader fails even with no fault, so its error shows nothing")


def is_whole(history: History[Scenario]) -> bool:
    return not history.breakdown and streams.holds(whole_epochs(history))


def need_seed(harness: Harness, scenario: Scenario) -> None:
    """A loader may raise for a large seed, which is the subject of SEED-16 alone."""
    if (scenario.seed or 0) >= 2**31:
        job = seeded(ranks=min(scenario.ranks, 2), workers=min(scenario.workers, 2))
        failure = harness.attempt(replace(job, seed=scenario.seed)).breakdown
        if failure and failure.kind == "raised":
            assume(not harness.attempt(job).breakdown, "the loader fails with a small seed too")
            raise Unsupported(f"the seed {scenario.seed} is refused: {failure.message}")


def need_several_shards(history: History[Scenario]) -> None:
    if history.scenario.ranks == 1 and history.promises.worker_kind == "thread":
        raise Unsupported("its workers are threads, which may share one stream")
    shards = streams.shards(history.by_epoch()[0]).values()
    assume(sum(len(ids) >= streams.TELLING_LENGTH for ids in shards) > 1, "one process did all the work")


def _order_depends_on_timing(harness: Harness) -> bool:
    try:
        even, slowed = harness.run(replace(ONE_SLOW_WORKER, slow=None)), harness.run(ONE_SLOW_WORKER)
    except (Unsupported, BrokeDown):
        return False
    return not streams.holds(streams.same_order(even, slowed, "with one slow worker"))
