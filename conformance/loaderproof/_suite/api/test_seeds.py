"""API: `SeedGenerator`, and the functions that spread its seeds."""

from loaderproof._harness.controller.harness import Harness
from loaderproof._scenarios.exercise import Exercise
from loaderproof._suite.api.running import observe, programs_in
from loaderproof._suite.cases import expect, requirement

on = programs_in("seeds")


@requirement("API-12", on("seed_graph"), quick=on("seed_streams"))
def test_shared_seeds_agree_and_local_ones_differ(harness: Harness, scenario: Exercise) -> None:
    expect(observe(harness, scenario).alike_and_unlike())


@requirement("API-12", on("share_seed", ranks=2))
def test_every_rank_gets_the_seed_of_the_first(harness: Harness, scenario: Exercise) -> None:
    expect(observe(harness, scenario).equal(shared=2**64 - 1))
