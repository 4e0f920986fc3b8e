"""API: the tools of the `graph` module."""

from loaderproof._harness.controller.harness import Harness
from loaderproof._scenarios.exercise import Exercise
from loaderproof._suite.api.running import observe, programs_in
from loaderproof._suite.cases import expect, requirement

on = programs_in("graphs")


@requirement("API-11", quick=on("search"))
def test_pipes_are_found_and_listed(harness: Harness, scenario: Exercise) -> None:
    """The last pipe joins two branches from one source: by deep and left, and by right and subclass."""
    seen = observe(harness, scenario)
    expect(seen.equal(mappers=["left", "deep", "right"], shared=["source"], absent=[]))
    expect(seen.equal(listed=["tail", "left", "subclass", "deep", "right", "source"]))
    expect(seen.equal(without_one=["tail", "subclass", "right"], without_two=["tail", "left"]))


@requirement("API-11", quick=on("edit"))
def test_pipes_are_replaced_and_removed(harness: Harness, scenario: Exercise) -> None:
    seen, new = observe(harness, scenario), [1, "new"]
    expect(seen.equal(replaced_in_attribute=[[*new, "end"]], removed_in_attribute=[[0, "end"]]))
    expect(seen.equal(replaced_in_tuple=[new], removed_in_tuple=[0]))
    expect(seen.equal(replaced_in_containers=[new, new], removed_in_containers=[0, 0]))
    expect(
        seen.equal(replaced_in_none=[new], removed_in_none=[0]), seen.refused("remove_source", "remove_join")
    )


@requirement("API-11", on("wrap_tail"))
def test_a_pipe_is_replaced_by_its_own_wrapper(harness: Harness, scenario: Exercise) -> None:
    seen = observe(harness, scenario)
    expect(seen.equal(inner_reads=True, inner_items=[[0, "wrapper", "end"]]))
    expect(seen.equal(last_reads=True, last_items=[[0, "wrapper"]]))
