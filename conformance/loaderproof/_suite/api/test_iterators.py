"""API: the loader and its iterator."""

from typing import Any

from loaderproof._checkers import parity
from loaderproof._harness.controller.harness import Harness
from loaderproof._scenarios.exercise import EPOCHS, Exercise
from loaderproof._suite.api.running import observe, programs_in
from loaderproof._suite.cases import expect, requirement

on = programs_in("iterators")
WHOLE = list(range(Exercise.size))


@requirement("API-02", on("one_iterator", 0), quick=on("one_iterator", 2))
def test_a_new_iterator_ends_the_older_ones(harness: Harness, scenario: Exercise) -> None:
    seen = observe(harness, scenario)
    expect(seen.refused("unused", "half_read"), seen.equal(newest=WHOLE))


@requirement("API-02", on("after_shutdown", 2), quick=on("after_shutdown", 0))
def test_shutdown_is_for_good(harness: Harness, scenario: Exercise) -> None:
    seen = observe(harness, scenario)
    expect(seen.equal(inside_with=WHOLE), seen.refused("before_epoch", "after_epoch", "after_with"))


@requirement("API-03", on("adapters", 2), quick=on("adapters", 0))
def test_adapters_change_the_loaders_own_copy(harness: Harness, scenario: Exercise) -> None:
    seen, adapted = observe(harness, scenario), [[item, "a", "b", "c"] for item in WHOLE]
    expect(seen.equal(adapted=[adapted] * EPOCHS, first=adapted))
    still_shuffled: dict[str, list[Any]] = {"caller": WHOLE, "second": [[item, "a"] for item in WHOLE]}
    for name, plain in still_shuffled.items():
        got = seen.value(name)
        wrong = "the first loader's Shuffle(False) shows" if got == plain else parity.difference(plain, got)
        expect([seen.finding(f"in {seen.label(name)}, {wrong}", got=got)] if wrong else [])


@requirement("API-10", on("limits", 0) + on("limits", 0, 3, graph="prefetch"), quick=on("limits", 2))
def test_a_limit_holds_again_after_each_resume(harness: Harness, scenario: Exercise) -> None:
    parts = [WHOLE[:3], [], WHOLE[3:6], WHOLE[6:11], WHOLE[11:]]
    expect(observe(harness, scenario).equal(parts=parts, next_epoch=WHOLE))


@requirement("API-10", on("pauses", 2) + on("pauses", 0, graph="prefetch"))
def test_a_pause_holds_the_place(harness: Harness, scenario: Exercise) -> None:
    parts = [WHOLE[:1], [], WHOLE[1:5], [], WHOLE[5:]]
    expect(observe(harness, scenario).equal(parts=parts, next_epoch=WHOLE))


@requirement("API-10", on("limit_zero"))
def test_a_limit_of_zero_lets_nothing_through(harness: Harness, scenario: Exercise) -> None:
    expect(observe(harness, scenario).equal(parts=[[], WHOLE]))


@requirement("API-10", on("restart_while_paused", 2))
def test_a_pause_ends_with_its_epoch(harness: Harness, scenario: Exercise) -> None:
    expect(observe(harness, scenario).equal(limited=WHOLE[:3], next_epoch=WHOLE))


@requirement("API-14", quick=on("misuse"))
def test_misuse_is_refused(harness: Harness, scenario: Exercise) -> None:
    seen = observe(harness, scenario)
    expect(seen.accepted("known_method", "largest_seed", "with_group", giving=WHOLE))
    expect(seen.refused("unknown_method", "too_large_seed", "no_group"))
