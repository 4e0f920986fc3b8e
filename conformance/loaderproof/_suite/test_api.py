"""API: the loader, its iterator and the tools around them. Services are in `test_api_services`."""

from typing import Any

from loaderproof._checkers.parity import difference
from loaderproof._harness.controller.harness import Harness
from loaderproof._scenarios.exercise import EPOCHS, Exercise
from loaderproof._suite.cases import expect, requirement
from loaderproof._suite.observing import observe

WHOLE = list(range(Exercise.size))


def _on(name: str, *worker_counts: int, **fields: Any) -> list[Exercise]:
    return [Exercise(exercise=name, workers=workers, **fields) for workers in worker_counts]


@requirement("API-02", _on("one_iterator", 0), quick=_on("one_iterator", 2))
def test_a_new_iterator_ends_the_older_ones(harness: Harness, scenario: Exercise) -> None:
    seen = observe(harness, scenario)
    expect(
        seen.refused(
            *(f"`next` on {old} iterator after a newer `iter`" for old in ("an unused", "a half-read"))
        )
    )
    expect(seen.equal({"the newest iterator's items": WHOLE}))


@requirement("API-02", _on("after_shutdown", 2), quick=_on("after_shutdown", 0))
def test_shutdown_is_for_good(harness: Harness, scenario: Exercise) -> None:
    seen = observe(harness, scenario)
    expect(seen.equal({"the items inside `with`": WHOLE}))
    moments = ("a shutdown before any epoch", "a shutdown after an epoch", "leaving `with`")
    expect(seen.refused(*(f"iterating after {moment}" for moment in moments)))


@requirement("API-03", _on("adapters", 2), quick=_on("adapters", 0))
def test_adapters_change_the_loaders_own_copy(harness: Harness, scenario: Exercise) -> None:
    seen, adapted = observe(harness, scenario), [[item, "a", "b", "c"] for item in WHOLE]
    expect(seen.equal({"the epochs under three adapters": [adapted] * EPOCHS}))
    expect(seen.equal({"the items of the first loader meanwhile": adapted}))
    still_shuffled: dict[str, list[Any]] = {
        "the items of the caller's graph": WHOLE,
        "the items of a second loader on the same graph and service": [[item, "a"] for item in WHOLE],
    }
    for what, in_order in still_shuffled.items():
        got = seen.value(what)
        wrong = "the first loader's Shuffle(False) shows" if got == in_order else difference(in_order, got)
        expect([seen.finding(f"in {what}, {wrong}", got=got)] if wrong else [])


@requirement("API-10", [*_on("limits", 0), *_on("limits", 0, 3, graph="prefetch")], quick=_on("limits", 2))
def test_a_limit_holds_again_after_each_resume(harness: Harness, scenario: Exercise) -> None:
    what = "the items under limit(3), while paused, after resume(), under limit(5) and with none"
    parts = [WHOLE[:3], [], WHOLE[3:6], WHOLE[6:11], WHOLE[11:]]
    expect(observe(harness, scenario).equal({what: parts, "the next epoch": WHOLE}))


@requirement("API-10", [*_on("pauses", 2), *_on("pauses", 0, graph="prefetch")])
def test_a_pause_holds_the_place(harness: Harness, scenario: Exercise) -> None:
    parts = [WHOLE[:1], [], WHOLE[1:5], [], WHOLE[5:]]
    expected = {"the items before, during and after two pauses": parts, "the next epoch": WHOLE}
    expect(observe(harness, scenario).equal(expected))


@requirement("API-10", _on("limit_zero", 0))
def test_a_limit_of_zero_lets_nothing_through(harness: Harness, scenario: Exercise) -> None:
    expect(observe(harness, scenario).equal({"the items under limit(0) and after it": [[], WHOLE]}))


@requirement("API-10", _on("restart_while_paused", 2))
def test_a_pause_ends_with_its_epoch(harness: Harness, scenario: Exercise) -> None:
    expected = {"the items under limit(3)": WHOLE[:3], "the epoch after one that was left paused": WHOLE}
    expect(observe(harness, scenario).equal(expected))


@requirement("API-11", quick=_on("search", 0))
def test_pipes_are_found_and_listed(harness: Harness, scenario: Exercise) -> None:
    """The tail joins two branches from one source: through deep and left, and through right and subclass."""
    results = {
        "find_dps for Mapper": ["left", "deep", "right"],
        "find_dps for a source that two branches share": ["source"],
        "find_dps for a type that is absent": [],
        "list_dps": ["tail", "left", "subclass", "deep", "right", "source"],
        "list_dps without left": ["tail", "subclass", "right"],
        "list_dps without deep and subclass": ["tail", "left"],
    }
    expect(
        observe(harness, scenario).equal({f"the result of {call}": names for call, names in results.items()})
    )


@requirement("API-11", quick=_on("edit", 0))
def test_pipes_are_replaced_and_removed(harness: Harness, scenario: Exercise) -> None:
    seen = observe(harness, scenario)
    replaced_and_removed: dict[str, tuple[list[Any], list[Any]]] = {
        "an attribute": ([[1, "new", "end"]], [[0, "end"]]),
        "a tuple": ([[1, "new"]], [0]),
        "a list and a dict": ([[1, "new"], [1, "new"]], [0, 0]),
        "nothing": ([[1, "new"]], [0]),
    }
    for holder, outcomes in replaced_and_removed.items():
        for call, items in zip(("replace_dp", "remove_dp"), outcomes, strict=True):
            expect(seen.equal({f"the items after {call} of a pipe held by {holder}": items}))
    expect(seen.refused("removing a source", "removing a pipe with two inputs"))


@requirement("API-11", _on("wrap_tail", 0))
def test_a_pipe_is_replaced_by_its_own_wrapper(harness: Harness, scenario: Exercise) -> None:
    seen = observe(harness, scenario)
    for place, item in {"an inner pipe": [0, "wrapper", "end"], "the last pipe": [0, "wrapper"]}.items():
        expect(seen.equal({f"whether the wrapper that replaced {place} still reads from it": True}))
        expect(seen.equal({f"the items after {place} was replaced by its own wrapper": [item]}))


@requirement("API-12", _on("seed_graph", 0), quick=_on("seed_streams", 0))
def test_shared_seeds_agree_and_local_ones_differ(harness: Harness, scenario: Exercise) -> None:
    expect(observe(harness, scenario).alike_and_unlike())


@requirement("API-12", _on("share_seed", 0, ranks=2))
def test_every_rank_gets_the_seed_of_the_first(harness: Harness, scenario: Exercise) -> None:
    expect(observe(harness, scenario).equal({"the result of dist_share_seed": 2**64 - 1}))


@requirement("API-14", quick=_on("misuse", 0))
def test_misuse_is_refused(harness: Harness, scenario: Exercise) -> None:
    seen = observe(harness, scenario)
    service = "a distributed service with {} process group".format
    expect(seen.accepted("a known start method", "the seed 2**64 - 1", service("a"), giving=WHOLE))
    expect(seen.refused("the start method 'spoon'", "the seed 2**64", service("no")))
