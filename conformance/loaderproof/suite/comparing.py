"""Compare runs and shards, and demand of them only what the loader can keep."""

from dataclasses import replace

from loaderproof.adapter import Unsupported
from loaderproof.cases import expect, presume
from loaderproof.history import History
from loaderproof.judges import streams
from loaderproof.runner.lab import BrokeDown, Lab
from loaderproof.scenarios.base import Scenario
from loaderproof.scenarios.seed import SlowWorker

ONE_SLOW_WORKER = SlowWorker(size=48, workers=2, batch_size=4, shuffle=True)


def expect_same_stream(lab: Lab, base: Scenario, changed: History[Scenario], change: str) -> None:
    findings = list(streams.same_where_repeatable(lab.run(base), lab.run(base, 1), changed, change))
    # Workers that race may agree in two runs by chance, and not in a third.
    if findings and not (base.workers > 1 and _order_depends_on_timing(lab)):
        expect(findings)


def need_several_shards(history: History[Scenario]) -> None:
    if history.scenario.ranks == 1 and history.promises.worker_kind == "thread":
        raise Unsupported("its workers are threads, which may share one stream")
    shards = streams.shards(history.by_epoch()[0]).values()
    presume(sum(len(ids) >= streams.TELLING_LENGTH for ids in shards) > 1, "one process did all the work")


def _order_depends_on_timing(lab: Lab) -> bool:
    try:
        even, slowed = lab.run(replace(ONE_SLOW_WORKER, slow=None)), lab.run(ONE_SLOW_WORKER)
    except (Unsupported, BrokeDown):
        return False
    return not streams.holds(streams.same_order(even, slowed, "with one slow worker"))
