"""MP: workers, under fork, spawn and forkserver."""

from dataclasses import replace

from loaderproof._checkers import delivery, streams, workers
from loaderproof._contract import Unsupported
from loaderproof._harness.controller.harness import BrokeDown, Harness
from loaderproof._history.events import EpochEnded, Step
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.mp import HeldBack, Meeting, SlowLaterItem, StalledConsumer
from loaderproof._suite import large
from loaderproof._suite.cases import assume, expect, requirement
from loaderproof._suite.comparing import assume_delivered, assume_it_delivers, expect_same_stream
from loaderproof._suite.staging import need_start_method
from loaderproof._suite.sweeps import BATCHED_BY_WORKERS, ONE_RANK, seeded

NO_WORKER_RAN = "the consumer transformed every sample itself, so no worker was tried"
_PLENTY_A_WORKER = 512


@requirement(
    "MP-01",
    [s for s in ONE_RANK if s.workers] + [s for s in large.ONE_RANK if s.workers],
    quick=[BATCHED_BY_WORKERS, Scenario(size=2, workers=3, batch_size=4)],
)
def test_any_number_of_workers_delivers_once(harness: Harness, scenario: Scenario) -> None:
    history = harness.run(scenario)
    expect(delivery.whole_epochs(history))
    assume(workers.workers_ran(history), NO_WORKER_RAN)


@requirement(
    "MP-02",
    [
        seeded(workers=2, epochs=2, start_method="forkserver"),
        seeded(ranks=2, workers=2, epochs=2, start_method="spawn"),
        seeded(ranks=2, workers=2, epochs=2, start_method="forkserver"),
    ],
    quick=[seeded(workers=2, epochs=2, start_method="spawn")],
)
def test_start_methods(harness: Harness, scenario: Scenario) -> None:
    forking = replace(scenario, start_method="fork")
    if harness.promises(scenario).worker_kind == "thread":
        raise Unsupported("its workers are threads, which have no start method")
    need_start_method(harness, scenario)
    forked, history = harness.run(forking), harness.run(scenario)
    assume_delivered(forked)
    if streams.holds(delivery.whole_epochs(forked)):
        expect(delivery.whole_epochs(history))
    expect_same_stream(harness, forking, history, f"under {scenario.start_method} in place of fork")
    assume(workers.started_anew(history), f"the workers were not started by {scenario.start_method}")


@requirement(
    "MP-03",
    [
        Scenario(size=60, workers=2, filter="odd", batch_size=4),
        Scenario(size=60, workers=3, filter="thirds"),
        Scenario(size=200, workers=3, filter="head", batch_size=4),
        Scenario(size=200, workers=2, filter="lopsided", shuffle=True),
        Scenario(size=8, workers=2, filter="nothing"),
        Scenario(size=400, workers=8, filter="even", batch_size=4, epochs=1),
    ],
    quick=[Scenario(size=60, workers=2, filter="even")],
)
def test_uneven_workers(harness: Harness, scenario: Scenario) -> None:
    history = harness.run(scenario)
    expect(delivery.whole_epochs(history))
    assume(workers.workers_ran(history), NO_WORKER_RAN)
    if not scenario.expected_ids:
        assume_it_delivers(harness, replace(scenario, filter=None))


@requirement(
    "MP-04",
    [
        Meeting(workers=1),
        Meeting(workers=3, batch_size=4, shuffle=True),
        Meeting(ranks=2, workers=2),
        Meeting(workers=8),
        Meeting(size=640, ranks=8, nodes=2, workers=8),
    ],
    quick=[Meeting(workers=2)],
)
def test_work_is_done_in_the_workers(harness: Harness, scenario: Meeting) -> None:
    if findings := list(workers.work_in_the_workers(history := harness.run(scenario))):
        # A loader that hands out samples in large groups has too few of them for all its workers.
        plenty = replace(scenario, size=_PLENTY_A_WORKER * scenario.ranks * scenario.workers)
        if any(workers.work_in_the_workers(history := harness.run(plenty))):
            expect(findings)
    assume_delivered(history)


@requirement(
    "MP-05",
    [StalledConsumer(), StalledConsumer(workers=1), StalledConsumer(workers=8)],
    quick=[StalledConsumer(workers=2, batch_size=4)],
)
def test_read_ahead(harness: Harness, scenario: StalledConsumer) -> None:
    history = harness.run(scenario)
    expect(workers.bounded_read_ahead(history))
    assume(history.of(Step) and not history.of(EpochEnded), "the epoch ended before the consumer stalled")


@requirement("MP-06", [SlowLaterItem(workers=1, held=3)], quick=[SlowLaterItem(workers=1)])
def test_finished_item_does_not_wait(harness: Harness, scenario: SlowLaterItem) -> None:
    history = harness.run(scenario)
    assume(not history.of(HeldBack)[0].never_came, "samples before the slow one never came at all")
    order = history.epochs[0].ids
    assume(order == sorted(order) or not history.of(HeldBack)[0].ids, "it reads in an order of its own")
    expect(workers.prompt_handover(history))
    assume(workers.workers_ran(history), NO_WORKER_RAN)


@requirement(
    "MP-07",
    [Scenario(workers=3, batch_size=4, shuffle=True, epochs=1, feature="unsharded")],
    quick=[Scenario(workers=2, epochs=1, feature="unsharded")],
)
def test_unsharded_stream(harness: Harness, scenario: Scenario) -> None:
    history, control = harness.attempt(scenario), harness.run(replace(scenario, feature=None))
    assume(streams.holds(delivery.whole_epochs(control)), "even a sharded stream is not delivered whole")
    if history.breakdown and history.breakdown.kind != "raised":
        raise BrokeDown(scenario, history.breakdown)
    expect(delivery.no_silent_repeats(history, control))
    assume_delivered(history)
