"""PARITY: one graph under torch's DataLoader and under a DataLoader2."""

from functools import partial

from loaderproof._checkers import parity
from loaderproof._harness.controller.harness import Harness
from loaderproof._scenarios.exercise import Exercise
from loaderproof._suite.cases import expect, requirement
from loaderproof._suite.observing import observe

unshuffled = partial(Exercise, exercise="unshuffled")
shuffled = partial(Exercise, exercise="shuffled", size=24)
map_style = partial(Exercise, exercise="map_style")


@requirement(
    "PARITY-01",
    [
        unshuffled(),
        unshuffled(workers=1, graph="batched"),
        unshuffled(workers=3),
        unshuffled(workers=2, size=0),
        unshuffled(workers=3, size=2),
        unshuffled(workers=3, size=200, graph="batches-split"),
        unshuffled(workers=2, graph="filtered"),
        unshuffled(workers=2, graph="zipped"),
        unshuffled(workers=3, graph="joined"),
        unshuffled(workers=2, graph="forked"),
        unshuffled(workers=2, size=8, graph="unsplit"),
    ],
    quick=[unshuffled(workers=2, graph="batched")],
)
def test_the_order_is_that_of_dataloader(harness: Harness, scenario: Exercise) -> None:
    expect(parity.same_order(observe(harness, scenario)))


@requirement(
    "PARITY-02",
    [
        unshuffled(ranks=2),
        unshuffled(ranks=3, workers=1, size=17, graph="batches-split"),
        unshuffled(ranks=2, workers=3, size=8),
        unshuffled(ranks=3, workers=2),
        unshuffled(ranks=2, workers=2, launcher="spawn"),
        unshuffled(ranks=2, workers=2, launcher="torchrun"),
    ],
    quick=[unshuffled(ranks=2, workers=2)],
)
def test_each_rank_has_its_share_under_dataloader(harness: Harness, scenario: Exercise) -> None:
    expect(parity.same_shares_but_for_the_tail(observe(harness, scenario)))


@requirement(
    "PARITY-03",
    [
        shuffled(graph="shuffled"),
        shuffled(graph="plain"),
        shuffled(graph="switched-off", workers=1),
        shuffled(graph="shuffled-map", workers=3),
        shuffled(graph="shuffled", ranks=2, workers=2, size=48),
    ],
    quick=[shuffled(graph="shuffled-twice", workers=2)],
)
def test_shuffling_is_switched_as_in_dataloader(harness: Harness, scenario: Exercise) -> None:
    expect(parity.shuffles_as_torch_does(observe(harness, scenario)))


@requirement(
    "PARITY-04",
    [
        map_style(workers=2),
        map_style(ranks=3, size=17, graph="converted"),
        map_style(ranks=2, workers=3, size=8, graph="converted"),
        map_style(ranks=3, workers=2),
    ],
    quick=[map_style(ranks=2, workers=1)],
)
def test_a_map_style_source_is_shared_as_by_the_sampler(harness: Harness, scenario: Exercise) -> None:
    seen = observe(harness, scenario)
    shares = [seen.value("torch", rank) for rank in seen.ranks]
    expect(parity.shares_are(seen, shares, "the share that DistributedSampler gives"))
