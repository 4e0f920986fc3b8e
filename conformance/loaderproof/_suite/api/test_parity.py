"""PARITY: one graph under torch's DataLoader and under a DataLoader2. API: how a graph is sharded."""

from functools import partial

from loaderproof._checkers import parity
from loaderproof._harness.controller.harness import Harness
from loaderproof._scenarios.exercise import Exercise
from loaderproof._suite.api.running import observe, programs_in
from loaderproof._suite.cases import expect, requirement

on = programs_in("parity")
unshuffled, map_style = partial(on, "unshuffled"), partial(on, "map_style")
shuffled, late_group = partial(on, "shuffled", size=24), partial(on, "late_group", size=24)
by_level = partial(on, "by_level", size=12)

_ALONE = unshuffled(0, 3) + unshuffled(1, graph="batched") + unshuffled(2, size=0) + unshuffled(3, size=2)
_ALONE += unshuffled(3, size=200, graph="batches-split") + unshuffled(2, size=8, graph="unsplit")
_ALONE += [each for graph in ("filtered", "zipped", "forked") for each in unshuffled(2, graph=graph)]
_ON_RANKS = unshuffled(0, ranks=2) + unshuffled(1, ranks=3, size=17, graph="batches-split")
_ON_RANKS += unshuffled(3, ranks=2, size=8) + unshuffled(2, ranks=3)
_ON_RANKS += unshuffled(2, ranks=2, launcher="spawn") + unshuffled(2, ranks=2, launcher="torchrun")
_SHUFFLED = shuffled(graph="shuffled") + shuffled(graph="plain") + shuffled(1, graph="switched-off")
_SHUFFLED += shuffled(3, graph="shuffled-map") + shuffled(2, graph="shuffled", ranks=2, size=48)
_MAP_STYLE = map_style(2) + map_style(ranks=3, size=17, graph="converted") + map_style(2, ranks=3)
_MAP_STYLE += map_style(3, ranks=2, size=8, graph="converted")


@requirement("PARITY-01", _ALONE + unshuffled(3, graph="joined"), quick=unshuffled(2, graph="batched"))
def test_the_order_is_that_of_dataloader(harness: Harness, scenario: Exercise) -> None:
    expect(parity.same_order(observe(harness, scenario)))


@requirement("PARITY-02", _ON_RANKS, quick=unshuffled(2, ranks=2))
def test_each_rank_has_its_share_under_dataloader(harness: Harness, scenario: Exercise) -> None:
    expect(parity.same_shards_but_for_the_remainder(observe(harness, scenario)))


@requirement("PARITY-03", _SHUFFLED, quick=shuffled(2, graph="shuffled-twice"))
def test_shuffling_is_switched_as_in_dataloader(harness: Harness, scenario: Exercise) -> None:
    expect(parity.shuffles_as_torch_does(observe(harness, scenario)))


@requirement("PARITY-04", _MAP_STYLE, quick=map_style(1, ranks=2))
def test_a_map_style_source_is_shared_as_by_the_sampler(harness: Harness, scenario: Exercise) -> None:
    seen = observe(harness, scenario)
    shards = [seen.value("torch", rank) for rank in seen.ranks]
    expect(parity.shards_are(seen, shards, "the shard that DistributedSampler gives"))


@requirement(
    "API-08",
    by_level(2, graph="ranks") + by_level(graph="ranks", ranks=3) + by_level(graph="workers", ranks=2),
    quick=by_level(2, graph="ranks", ranks=2) + by_level(3, graph="workers", ranks=2),
)
def test_a_bound_filter_heeds_its_own_level(harness: Harness, scenario: Exercise) -> None:
    seen, whole = observe(harness, scenario), list(range(scenario.size))
    by_rank = [whole[rank :: scenario.ranks] * max(scenario.workers, 1) for rank in seen.ranks]
    shards = by_rank if scenario.graph == "ranks" else [whole] * scenario.ranks
    expect(parity.shards_are(seen, shards, f"what a filter bound to {scenario.graph} should leave"))


@requirement(
    "API-15", late_group(ranks=3) + late_group(3, ranks=2, graph="shuffled"), quick=late_group(2, ranks=2)
)
def test_the_process_group_may_start_late(harness: Harness, scenario: Exercise) -> None:
    expect(parity.together_are(observe(harness, scenario), list(range(scenario.size))))
