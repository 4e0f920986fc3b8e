"""API: custom reading services, and what the built-in ones do with a graph."""

from functools import partial

from loaderproof._checkers import parity, placement
from loaderproof._harness.controller.harness import Harness
from loaderproof._scenarios.exercise import EPOCHS, Exercise
from loaderproof._suite.cases import expect, requirement
from loaderproof._suite.observing import observe

callbacks = partial(Exercise, exercise="callbacks", size=24)
dispatch = partial(Exercise, exercise="dispatch")
unreplicable = partial(Exercise, exercise="unreplicable")
by_level = partial(Exercise, exercise="by_level", size=12)
prefetch = partial(Exercise, exercise="prefetch", size=400)
late_group = partial(Exercise, exercise="late_group", size=24)


@requirement("API-01", quick=[Exercise(exercise="hooks", size=4)])
def test_a_service_is_called_when_due(harness: Harness, scenario: Exercise) -> None:
    seen, ending = observe(harness, scenario), ["finalize_iteration", "finalize"]
    expect(seen.equal({"the hooks called by the constructor": []}))
    for epoch, once in {"first": ["initialize"], "second": [], "third": []}.items():
        expected = {
            f"the hooks called up to the middle of the {epoch} epoch": [*once, "initialize_iteration()"],
            f"the hooks called in the rest of the {epoch} epoch": ["finalize_iteration"],
            f"the {epoch} epoch": [[item, "service"] for item in range(scenario.size)],
        }
        expect(seen.equal(expected))
    expect(seen.equal({"the hooks called by a shutdown in mid-epoch": ending}))
    expect(seen.equal({"the hooks called by a second shutdown": []}))
    expect(seen.equal({"the hooks called on leaving `with`": ending}))
    transformed = [[item, "service", "reset"] for item in range(2)]
    expect(seen.equal({"the items when initialize_iteration returns a function": transformed}))


@requirement("API-03", quick=[Exercise(exercise="editing_service", size=6)])
def test_a_service_works_on_copies(harness: Harness, scenario: Exercise) -> None:
    expected = {
        "the items under a service that keeps every second one": [0, 2, 4],
        "the items of the caller's graph": [0, 1, 2, 3, 4, 5],
        "whether the caller's service was initialized": False,
    }
    expect(observe(harness, scenario).equal(expected))


@requirement(
    "API-04",
    [
        callbacks(workers=1),
        callbacks(workers=3),
        callbacks(workers=2, ranks=2),
        callbacks(workers=1, start_method="spawn"),
    ],
    quick=[callbacks(workers=2)],
)
def test_each_worker_runs_its_callbacks(harness: Harness, scenario: Exercise) -> None:
    """Three epochs, of which the second is abandoned."""
    expect(placement.callbacks_ran(observe(harness, scenario), epochs=3))


@requirement("API-05", quick=[Exercise(exercise="sequence", size=3)])
def test_services_in_sequence_feed_each_other(harness: Harness, scenario: Exercise) -> None:
    start = ["a.initialize_iteration()", "b.initialize_iteration(from a)", "c.initialize_iteration(from b)"]
    first, end = [f"{name}.initialize" for name in "abc"], [f"{name}.finalize_iteration" for name in "cba"]
    expected = {
        "the hooks called in the first epoch": first + start + end,
        "the first epoch": [[item, "a", "b", "c", "from c"] for item in range(scenario.size)],
        "the hooks called at the start of the second epoch": start,
        "the hooks called by a shutdown in mid-epoch": end + [f"{name}.finalize" for name in "cba"],
    }
    expect(observe(harness, scenario).equal(expected))


@requirement("API-05", [Exercise(exercise="reset_in_workers", workers=2)])
def test_an_earlier_service_reaches_the_workers(harness: Harness, scenario: Exercise) -> None:
    seen = observe(harness, scenario)
    expect(seen.equal({"the epochs": [[[item, "a"] for item in range(scenario.size)]] * EPOCHS}))
    expect(placement.reset_in_each_worker(seen, EPOCHS))


@requirement(
    "API-06",
    [
        dispatch(workers=1),
        dispatch(workers=3, size=200, graph="shuffled"),
        dispatch(workers=3, size=2),
        dispatch(workers=2, graph="zipped"),
        dispatch(workers=3, ranks=2, size=24),
    ],
    quick=[dispatch(workers=2)],
)
def test_one_reader_deals_to_the_workers(harness: Harness, scenario: Exercise) -> None:
    expect(placement.dealt_in_turn(observe(harness, scenario)))


@requirement(
    "API-07",
    [unreplicable(workers=1), unreplicable(workers=2, ranks=2, size=24, graph="fullsync")],
    quick=[unreplicable(workers=3)],
)
def test_what_cannot_be_replicated_stays_in_main(harness: Harness, scenario: Exercise) -> None:
    expect(placement.kept_in_main(observe(harness, scenario)))


@requirement(
    "API-08",
    [
        by_level(graph="ranks", workers=2),
        by_level(graph="ranks", ranks=3),
        by_level(graph="workers", ranks=2),
    ],
    quick=[by_level(graph="ranks", ranks=2, workers=2), by_level(graph="workers", ranks=2, workers=3)],
)
def test_a_bound_filter_heeds_its_own_level(harness: Harness, scenario: Exercise) -> None:
    seen, whole = observe(harness, scenario), list(range(scenario.size))
    if scenario.graph == "ranks":
        shares = [whole[rank :: scenario.ranks] * max(scenario.workers, 1) for rank in seen.ranks]
    else:
        shares = [whole] * scenario.ranks
    expect(parity.shares_are(seen, shares, f"what a filter bound to {scenario.graph} should leave"))


@requirement(
    "API-09",
    [
        prefetch(workers=1, main_prefetch=1, worker_prefetch=12),
        prefetch(workers=3, main_prefetch=12, worker_prefetch=1),
    ],
    quick=[prefetch(workers=2, main_prefetch=2, worker_prefetch=3)],
)
def test_the_prefetch_counts_are_heeded(harness: Harness, scenario: Exercise) -> None:
    expect(placement.prefetch_within_counts(observe(harness, scenario)))


@requirement(
    "API-13",
    [Exercise(exercise="checkpoint", size=8, graph="sequential")],
    quick=[Exercise(exercise="checkpoint", size=8)],
)
def test_a_service_gets_its_checkpoint_back(harness: Harness, scenario: Exercise) -> None:
    """The service was saved after five items, and skips as many when it is restored."""
    seen, whole = observe(harness, scenario), list(range(scenario.size))
    restores = [f"{name}.restore({name} at 5)" for name in ("a" if scenario.graph == "plain" else "ab")]
    for way in ("load_state_dict", "from_state"):
        expect(seen.equal({f"the hooks that started the service after {way}": restores}))
        expect(seen.equal({f"the epochs after {way}": [whole[5:], whole]}))


@requirement(
    "API-15",
    [late_group(ranks=3), late_group(ranks=2, workers=3, graph="shuffled")],
    quick=[late_group(ranks=2, workers=2)],
)
def test_the_process_group_may_start_late(harness: Harness, scenario: Exercise) -> None:
    expect(parity.together_are(observe(harness, scenario), list(range(scenario.size))))
