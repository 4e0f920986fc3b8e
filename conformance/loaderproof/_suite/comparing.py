"""Compare runs and shards, and demand of them only what the loader can keep."""

from dataclasses import replace

from loaderproof._checkers import streams
from loaderproof._contract import Unsupported
from loaderproof._harness.controller.harness import BrokeDown, Harness
from loaderproof._history import History
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.seed import SlowWorker
from loaderproof._suite.cases import assume, expect

ONE_SLOW_WORKER = SlowWorker(size=48, workers=2, batch_size=4, shuffle=True)


def expect_same_stream(harness: Harness, base: Scenario, changed: History[Scenario], change: str) -> None:
    findings = list(streams.same_where_repeatable(harness.run(base), harness.run(base, 1), changed, change))
    # Workers that race may agree in two runs by chance, and not in a third.
    if findings and not (base.workers > 1 and _order_depends_on_timing(harness)):
        expect(findings)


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
