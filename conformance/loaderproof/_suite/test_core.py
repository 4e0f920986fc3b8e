"""CORE: one loader on one rank."""

from dataclasses import asdict
from itertools import product

from loaderproof._checkers import contents, delivery, steps, streams
from loaderproof._harness.controller.harness import Harness
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.core import SECOND_SOURCE, Holding, Payloads, TwoLoaders
from loaderproof._suite import large
from loaderproof._suite.cases import assume, expect, requirement
from loaderproof._suite.comparing import assume_delivered, expect_same_stream
from loaderproof._suite.sweeps import BATCHED_BY_WORKERS, ONE_RANK, PLAIN, WORKERS

DROPPING = [
    Scenario(size=size, workers=workers, batch_size=5, feature="drop_last")
    for size, workers in ((17, 0), (15, 2), (23, 3), (2, 1), (200, 2))
] + [Scenario(size=5000, workers=2, batch_size=1024, epochs=1, feature="drop_last")]


@requirement("CORE-01", [*ONE_RANK, *large.ONE_RANK], quick=[PLAIN, BATCHED_BY_WORKERS])
def test_every_sample_once(harness: Harness, scenario: Scenario) -> None:
    expect(delivery.whole_epochs(harness.run(scenario)))


@requirement(
    "CORE-02",
    [s for s in ONE_RANK if s.size > 1 and not (s.shuffle or s.workers)]
    + [Scenario(size=large.MOST_SAMPLES, batch_size=1024, epochs=1)],
    quick=[PLAIN],
)
def test_source_order(harness: Harness, scenario: Scenario) -> None:
    history = harness.run(scenario)
    expect(delivery.source_order(history))
    assume_delivered(history)


@requirement(
    "CORE-03",
    [s for s in ONE_RANK if s.size] + DROPPING + [*large.ONE_RANK],
    quick=[BATCHED_BY_WORKERS, *DROPPING[:2]],
)
def test_batch_sizes(harness: Harness, scenario: Scenario) -> None:
    history = harness.run(scenario)
    expect(steps.batch_sizes(history))
    assume_delivered(history)


@requirement("CORE-04", [*ONE_RANK, *large.ONE_RANK[1:]], quick=[PLAIN, BATCHED_BY_WORKERS])
def test_later_epochs(harness: Harness, scenario: Scenario) -> None:
    expect(delivery.whole_epochs(harness.run(scenario), since=1))


@requirement(
    "CORE-05",
    [
        Scenario(workers=0, epochs=4, abandon=3),
        Scenario(workers=1, epochs=4, abandon=0),
        Scenario(size=8, workers=2, epochs=4, abandon=8),
        Scenario(size=200, workers=3, epochs=4, abandon=1),
        Scenario(size=200, batch_size=4, shuffle=True, epochs=4, abandon=49),
        Scenario(size=48, workers=2, shuffle=True, epochs=4, abandon=5, files="unequal"),
        Scenario(size=400, workers=8, batch_size=4, shuffle=True, epochs=2, abandon=13),
    ],
    quick=[Scenario(size=200, workers=2, batch_size=4, shuffle=True, epochs=4, abandon=3)],
)
def test_epoch_after_an_abandoned_one(harness: Harness, scenario: Scenario) -> None:
    expect(delivery.whole_epochs(harness.run(scenario)))


@requirement(
    "CORE-06",
    [*ONE_RANK, *DROPPING, Scenario(size=60, filter="even"), *large.ONE_RANK],
    quick=[PLAIN, BATCHED_BY_WORKERS, DROPPING[0]],
)
def test_length(harness: Harness, scenario: Scenario) -> None:
    expect(steps.true_length(history := harness.run(scenario)))
    assume_delivered(history)


@requirement(
    "CORE-07",
    [TwoLoaders(shuffle=True), TwoLoaders(size=24, ranks=2, workers=1, shuffle=True)],
    quick=[TwoLoaders(workers=2, batch_size=4, shuffle=True)],
)
def test_second_loader(harness: Harness, scenario: TwoLoaders) -> None:
    alone = Scenario(**asdict(scenario))
    assume(streams.holds(delivery.whole_epochs(harness.run(alone))), "even alone, the epochs are not whole")
    history = harness.run(scenario)
    expect(delivery.whole_epochs(history))
    expect(delivery.whole_epochs(history, loader="second", expected=[each["id"] for each in SECOND_SOURCE]))
    expect_same_stream(harness, alone, history, "beside another loader")


@requirement(
    "CORE-08",
    [
        Holding(batch_size=4),
        Holding(workers=1, hold="views", elements=16),
        Holding(workers=2, hold="views", elements=65_536),
        Holding(workers=3, batch_size=4, hold="arrays", feature="collate"),
        Holding(workers=2, hold="arrays"),
        Holding(workers=2, hold="storages"),
        Holding(workers=2, batch_size=4, hold="capsules", feature="collate"),
        Holding(workers=2, batch_size=4, hold="views", feature="collate"),
        Holding(size=6000, workers=5, batch_size=1024, epochs=1, elements=16, feature="collate"),
        Holding(size=12_000, workers=2, batch_size=1024, epochs=1, elements=16),
    ],
    quick=[Holding(workers=2, batch_size=4)],
)
def test_held_batches(harness: Harness, scenario: Holding) -> None:
    history = harness.run(scenario)
    expect(contents.unchanged_while_held(history))
    assume_delivered(history)


@requirement(
    "CORE-09",
    [
        Payloads(payload=payload, workers=workers)
        for payload, workers in product(("nested", "empty", "strided", "dtypes", "large"), WORKERS[::2])
    ],
    quick=[Payloads(workers=2), Payloads(payload="strided", workers=2)],
)
def test_payloads(harness: Harness, scenario: Payloads) -> None:
    history = harness.run(scenario)
    expect(contents.faithful_payloads(history))
    assume_delivered(history)
