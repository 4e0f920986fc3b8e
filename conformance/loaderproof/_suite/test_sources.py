"""Sources and transforms that are ordinary in one process, and go wrong once it is copied."""

from dataclasses import replace

from loaderproof._checkers import delivery, sources, streams, workers
from loaderproof._harness.controller.harness import BrokeDown, Harness
from loaderproof._history.events import Raised
from loaderproof._probes.sources import IDS_PER_EPOCH
from loaderproof._scenarios.sources import Caching, EpochAware, OwningGenerator, Streaming, Transformed
from loaderproof._suite.cases import assume, expect, requirement
from loaderproof._suite.comparing import is_whole


@requirement(
    "CORE-05",
    [
        Caching(abandon=3, feature="cache"),
        Caching(workers=2, abandon=1, feature="cache"),
        Caching(workers=2, batch_size=4, abandon=1, feature="cache+dispatch"),
    ],
)
def test_a_cache_keeps_no_abandoned_pass(harness: Harness, scenario: Caching) -> None:
    history = harness.run(scenario)
    expect(delivery.whole_epochs(history))
    assume(history.of(Transformed)[-1].calls < scenario.size, "the last epoch took nothing from a cache")


@requirement(
    "SEED-13",
    [
        OwningGenerator(workers=2, generator="python"),
        OwningGenerator(workers=3, batch_size=4, generator="numpy"),
        OwningGenerator(workers=2, generator="torch"),
    ],
    quick=[OwningGenerator(workers=2, generator="random-state")],
)
def test_a_transforms_own_generator(harness: Harness, scenario: OwningGenerator) -> None:
    history = harness.run(scenario)
    assume(streams.holds(delivery.whole_epochs(history)), "the epochs are not whole")
    assume(workers.workers_ran(history), "no worker transformed a sample")
    findings = list(sources.own_numbers_differ(history))
    if findings and not delivery.warned(history, harness.run(replace(scenario, generator=None))):
        expect(findings)


@requirement(
    "MP-08",
    [EpochAware(workers=1, shuffle=True, epochs=4, abandon=3), EpochAware(ranks=2, workers=2, batch_size=4)],
    quick=[EpochAware(workers=2)],
)
def test_the_datasets_set_epoch_reaches_the_workers(harness: Harness, scenario: EpochAware) -> None:
    history = harness.run(scenario)
    expect(sources.source_knows_the_epoch(history))
    last = scenario.epochs - 1
    due = [IDS_PER_EPOCH * last + id for id in scenario.expected_ids]
    assume(streams.holds(delivery.whole_epochs(history, since=last, expected=due)), "an epoch is not whole")
    assume(workers.workers_ran(history), "no worker transformed a sample")


@requirement(
    "SHARD-12",
    [
        Streaming(stream="random", ranks=2),
        Streaming(stream="numpy", workers=2, seed=None),
        Streaming(stream="unseeded", workers=2),
        Streaming(stream="unseeded", ranks=2),
        Streaming(stream="by-worker", workers=2),
    ],
    quick=[Streaming(stream="torch", workers=2), Streaming(stream="by-rank", ranks=2)],
)
def test_streams_that_differ_are_right_or_refused(harness: Harness, scenario: Streaming) -> None:
    if is_whole(history := harness.attempt(scenario)):
        return
    control = harness.attempt(replace(scenario, stream="plain"))
    assume(is_whole(control), "the loader does not split even a stream that is the same everywhere")
    expect(sources.right_until_it_raised(history))
    if history.breakdown is None:
        expect(delivery.whole_epochs(history))
    elif history.breakdown.kind != "raised" or history.of(Raised)[0].type == "Misdelivery":
        raise BrokeDown(scenario, history.breakdown)


@requirement("SHARD-12", [Streaming(stream="timed", ranks=2, workers=2)])
def test_equal_streams_are_not_refused(harness: Harness, scenario: Streaming) -> None:
    """Or refusing every stream that is not equal byte for byte would pass."""
    expect(delivery.whole_epochs(harness.run(scenario)))
