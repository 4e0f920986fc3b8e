"""API: reading services of a user's own."""

from loaderproof._checkers import placement
from loaderproof._harness.controller.harness import Harness
from loaderproof._scenarios.exercise import EPOCHS, Exercise
from loaderproof._suite.api.running import observe, programs_in
from loaderproof._suite.cases import expect, requirement

on = programs_in("services")


@requirement("API-01", quick=on("hooks", size=4))
def test_a_service_is_called_when_due(harness: Harness, scenario: Exercise) -> None:
    seen, items = observe(harness, scenario), [[item, "service"] for item in range(scenario.size)]
    start, end, final = ["initialize_iteration()"], ["finalize_iteration"], ["finalize_iteration", "finalize"]
    expect(seen.equal(built=[], first_start=["initialize", *start], first_end=end, first_items=items))
    expect(seen.equal(second_start=start, second_end=end, second_items=items))
    expect(seen.equal(third_start=start, third_end=end, third_items=items))
    expect(seen.equal(shutdown=final, second_shutdown=[], after_with=final))
    expect(seen.equal(reset_items=[[*item, "reset"] for item in items[:2]]))


@requirement("API-03", quick=on("editing_service", size=6))
def test_a_service_works_on_copies(harness: Harness, scenario: Exercise) -> None:
    expect(observe(harness, scenario).equal(halved=[0, 2, 4], caller=list(range(6)), initialized=False))


@requirement("API-05", quick=on("sequence", size=3))
def test_services_in_sequence_feed_each_other(harness: Harness, scenario: Exercise) -> None:
    seen, items = observe(harness, scenario), [[item, "a", "b", "c", "from c"] for item in range(3)]
    start = ["a.initialize_iteration()", "b.initialize_iteration(from a)", "c.initialize_iteration(from b)"]
    first, end = [f"{name}.initialize" for name in "abc"], [f"{name}.finalize_iteration" for name in "cba"]
    expect(seen.equal(first_hooks=first + start + end, first_items=items, second_start=start))
    expect(seen.equal(shutdown=end + [f"{name}.finalize" for name in "cba"]))


@requirement("API-05", on("reset_in_workers", 2))
def test_an_earlier_service_reaches_the_workers(harness: Harness, scenario: Exercise) -> None:
    seen, items = observe(harness, scenario), [[item, "a"] for item in range(scenario.size)]
    expect(seen.equal(epochs=[items] * EPOCHS), placement.reset_in_each_worker(seen, EPOCHS))


@requirement("API-13", on("checkpoint", size=8, graph="sequential"), quick=on("checkpoint", size=8))
def test_a_service_gets_its_checkpoint_back(harness: Harness, scenario: Exercise) -> None:
    """The service was saved after five items, and skips as many when it is restored."""
    seen, epochs = observe(harness, scenario), [[5, 6, 7], list(range(8))]
    restores = [f"{name}.restore({name} at 5)" for name in ("a" if scenario.graph == "plain" else "ab")]
    expect(seen.equal(load_state_dict_hooks=restores, load_state_dict_epochs=epochs))
    expect(seen.equal(from_state_hooks=restores, from_state_epochs=epochs))
