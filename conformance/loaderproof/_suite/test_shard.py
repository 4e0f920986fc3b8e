"""SHARD: even sharding over real gloo ranks."""

from dataclasses import asdict, replace

from loaderproof._checkers import delivery, steps, streams
from loaderproof._checkers.resume import refused
from loaderproof._harness.controller.harness import Harness
from loaderproof._history.events import EpochEnded, Raised, Step
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.shard import LateGroup
from loaderproof._suite import large
from loaderproof._suite.cases import assume, expect, requirement
from loaderproof._suite.comparing import assume_delivered, expect_same_stream, is_whole, need_several_shards
from loaderproof._suite.sweeps import (
    EIGHT_OVER_SIX_SHARDS,
    LAUNCHED_BY_SPAWN,
    LAUNCHED_BY_TORCHRUN,
    ONE_SAMPLE_FOR_TWO,
    SEVERAL_RANKS,
    TRAINING_LOOP,
)

DROPPING = [
    Scenario(size=15, ranks=2, batch_size=4, feature="drop_last"),
    Scenario(size=47, ranks=2, workers=2, batch_size=4, files="unequal", feature="drop_last"),
    Scenario(size=16_383, ranks=8, nodes=2, batch_size=1024, epochs=1, feature="drop_last"),
]


@requirement("SHARD-01", [*SEVERAL_RANKS, *large.SEVERAL_RANKS], quick=[TRAINING_LOOP])
def test_ranks_divide_the_data(harness: Harness, scenario: Scenario) -> None:
    expect(delivery.whole_epochs(harness.run(scenario)))


@requirement(
    "SHARD-02",
    [s for s in SEVERAL_RANKS + large.SEVERAL_RANKS if s.size and s.size % s.ranks == 0],
    quick=[EIGHT_OVER_SIX_SHARDS],
)
def test_even_split(harness: Harness, scenario: Scenario) -> None:
    expect(delivery.even_split(harness.run(scenario)))


@requirement(
    "SHARD-03", [*SEVERAL_RANKS, *DROPPING, *large.SEVERAL_RANKS], quick=[TRAINING_LOOP, DROPPING[0]]
)
def test_equal_steps(harness: Harness, scenario: Scenario) -> None:
    expect(steps.equal_steps(history := harness.run(scenario)))
    assume_delivered(history)


@requirement(
    "SHARD-04",
    [
        Scenario(size=60, ranks=2, filter="lopsided", lockstep=True),
        Scenario(size=60, ranks=3, workers=1, batch_size=4, filter="head", shuffle=True, lockstep=True),
        Scenario(size=60, ranks=3, filter="thirds", lockstep=True),
        Scenario(size=200, ranks=2, batch_size=4, epochs=1, filter="thirds", shuffle=True, lockstep=True),
        Scenario(size=480, ranks=8, batch_size=4, epochs=1, filter="lopsided", lockstep=True),
    ],
    quick=[Scenario(size=60, ranks=2, workers=2, batch_size=4, filter="lopsided", lockstep=True)],
)
def test_equal_steps_behind_a_filter(harness: Harness, scenario: Scenario) -> None:
    history = harness.run(scenario)
    expect(steps.equal_steps(history))
    unfiltered = harness.run(replace(scenario, filter=None))
    assume_delivered(unfiltered)
    expect(delivery.loses_only_the_excess(history, None))
    findings = list(delivery.loses_only_the_excess(history, unfiltered))
    # A shuffle that does not repeat deals the ranks other samples in the two runs.
    if findings and (not scenario.shuffle or _repeats(harness, replace(scenario, filter=None))):
        expect(findings)


def _repeats(harness: Harness, scenario: Scenario) -> bool:
    return streams.holds(streams.same_order(harness.run(scenario), harness.run(scenario, 1), ""))


@requirement(
    "SHARD-05",
    [
        Scenario(size=23, ranks=3, epochs=2, feature="evaluation"),
        Scenario(size=1, ranks=2, workers=1, epochs=2, feature="evaluation"),
        Scenario(size=1027, ranks=8, nodes=2, batch_size=16, epochs=1, feature="evaluation"),
    ],
    quick=[Scenario(size=17, ranks=2, workers=2, batch_size=4, epochs=2, feature="evaluation")],
)
def test_evaluation(harness: Harness, scenario: Scenario) -> None:
    expect(delivery.once_but_for_marked_padding(harness.run(scenario)))


@requirement(
    "SHARD-06",
    [s for s in SEVERAL_RANKS if s.size < s.ranks] + [Scenario(size=3, ranks=8, epochs=1)],
    quick=[ONE_SAMPLE_FOR_TWO],
)
def test_fewer_samples_than_ranks(harness: Harness, scenario: Scenario) -> None:
    """`run` fails the case if any rank crashes, hangs or never ends an epoch."""
    assume(len(harness.run(scenario).finished()) == scenario.epochs, "not every epoch was read to its end")
    assume_delivered(harness.run(replace(scenario, size=4 * scenario.ranks, batch_size=None, epochs=1)))


@requirement(
    "SHARD-07",
    [LateGroup(), LateGroup(ranks=3, shuffle=True), LateGroup(ranks=4, nodes=2)],
    quick=[LateGroup(workers=2, shuffle=True)],
)
def test_built_before_the_group(harness: Harness, scenario: LateGroup) -> None:
    history = harness.attempt(scenario)
    if refused(history) and not history.of(Step) and history.of(Raised)[0].message.strip():
        in_time = harness.attempt(Scenario(**asdict(replace(scenario, feature=None))))
        assume(
            is_whole(in_time),
            "the loader fails even when the group comes first, so its refusal shows nothing",
        )
    else:
        expect(delivery.whole_epochs(harness.run(scenario)))


@requirement(
    "SHARD-08",
    [*SEVERAL_RANKS, *DROPPING, *large.SEVERAL_RANKS],
    quick=[TRAINING_LOOP, EIGHT_OVER_SIX_SHARDS],
)
def test_length_on_each_rank(harness: Harness, scenario: Scenario) -> None:
    expect(steps.true_length(history := harness.run(scenario)))
    assume_delivered(history)


@requirement("SHARD-09", [LAUNCHED_BY_TORCHRUN], quick=[LAUNCHED_BY_SPAWN])
def test_launchers(harness: Harness, scenario: Scenario) -> None:
    """Each launcher is held against forked ranks, and so against the other."""
    forking = replace(scenario, launcher="fork")
    forked, history = harness.run(forking), harness.run(scenario)
    assume_delivered(forked)
    if streams.holds(delivery.whole_epochs(forked)):
        expect(delivery.whole_epochs(history))
    expect_same_stream(harness, forking, history, f"under {scenario.launcher}")


@requirement(
    "SHARD-10",
    [
        Scenario(size=24, ranks=3, epochs=4, abandon=1, lockstep=True),
        Scenario(size=24, ranks=2, workers=1, epochs=4, abandon=12, lockstep=True),
        Scenario(size=24, ranks=2, workers=2, epochs=4, abandon=0),
    ],
    quick=[
        Scenario(size=200, ranks=2, workers=2, batch_size=4, shuffle=True, epochs=4, abandon=3, lockstep=True)
    ],
)
def test_epoch_after_all_ranks_left_early(harness: Harness, scenario: Scenario) -> None:
    expect(delivery.whole_epochs(harness.run(scenario)))


@requirement(
    "SHARD-11",
    [
        Scenario(size=24, workers=3, shuffle=True, epochs=1, abandon=90, feature="endless"),
        Scenario(size=23, ranks=3, epochs=1, abandon=90, feature="endless"),
        Scenario(
            size=200, ranks=6, nodes=2, workers=2, shuffle=True, epochs=1, abandon=90, feature="endless"
        ),
    ],
    quick=[Scenario(size=24, ranks=2, workers=2, shuffle=True, epochs=1, abandon=90, feature="endless")],
)
def test_endless_stream(harness: Harness, scenario: Scenario) -> None:
    history = harness.run(scenario)
    assume(not history.of(EpochEnded), "the endless stream ended")
    need_several_shards(history)
    expect(streams.own_sequence_in_each_shard(history))
