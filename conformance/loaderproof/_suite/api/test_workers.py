"""API: what runs in which process, and how far ahead."""

from loaderproof._checkers import placement
from loaderproof._harness.controller.harness import Harness
from loaderproof._scenarios.exercise import Exercise
from loaderproof._suite.api.running import observe, programs_in
from loaderproof._suite.cases import expect, requirement

on = programs_in("workers")


@requirement(
    "API-04",
    on("callbacks", 1, 3, size=24)
    + on("callbacks", 2, size=24, ranks=2)
    + on("callbacks", 1, size=24, start_method="spawn"),
    quick=on("callbacks", 2, size=24),
)
def test_each_worker_runs_its_callbacks(harness: Harness, scenario: Exercise) -> None:
    """Three epochs, of which the second is abandoned."""
    expect(placement.callbacks_ran(observe(harness, scenario), epochs=3))


_DISPATCHES = on("dispatch", 1) + on("dispatch", 3, size=200, graph="shuffled") + on("dispatch", 3, size=2)
_DISPATCHES += on("dispatch", 2, graph="zipped") + on("dispatch", 3, ranks=2, size=24)


@requirement("API-06", _DISPATCHES, quick=on("dispatch", 2))
def test_one_reader_deals_to_the_workers(harness: Harness, scenario: Exercise) -> None:
    expect(placement.dealt_in_turn(observe(harness, scenario)))


@requirement(
    "API-07",
    on("unreplicable", 1) + on("unreplicable", 2, ranks=2, size=24, graph="fullsync"),
    quick=on("unreplicable", 3),
)
def test_what_cannot_be_replicated_stays_in_main(harness: Harness, scenario: Exercise) -> None:
    expect(placement.kept_in_main(observe(harness, scenario)))


def _prefetch(workers: int, main: int, each: int) -> list[Exercise]:
    return on("prefetch", workers, size=400, main_prefetch=main, worker_prefetch=each)


@requirement("API-09", _prefetch(1, 1, 12) + _prefetch(3, 12, 1), quick=_prefetch(2, 2, 3))
def test_the_prefetch_counts_are_heeded(harness: Harness, scenario: Exercise) -> None:
    expect(placement.prefetch_within_counts(observe(harness, scenario)))
