"""SEED: deterministic seeds, and randomness where it belongs."""

from dataclasses import replace

from loaderproof._checkers import delivery, randomness, streams, workers
from loaderproof._harness.controller.harness import Harness
from loaderproof._history import History
from loaderproof._history.events import Step
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.seed import SlowWorker, WatchedGenerators
from loaderproof._suite.cases import assume, expect, requirement
from loaderproof._suite.comparing import ONE_SLOW_WORKER, need_several_shards
from loaderproof._suite.sweeps import LAUNCHED_BY_SPAWN, seeded

ALONE, WITH_WORKERS, ON_RANKS = seeded(), seeded(workers=2), seeded(ranks=2, workers=2)
JOBS = [ALONE, seeded(workers=1), WITH_WORKERS, ON_RANKS, seeded(ranks=3)]
SEED_ZERO = seeded(workers=3, seed=0)
NEVER_SEEDED = [replace(job, seed=None) for job in (ALONE, WITH_WORKERS, ON_RANKS, seeded(ranks=3))]
FROM_FILES = seeded(ranks=2, files="unequal")
# On one rank: a loader that shuffles only files would often repeat the order of a rank's three or four.
ALL_FILES = seeded(files="unequal")


def run_with_samples(harness: Harness, scenario: Scenario, repeat: int = 0) -> History[Scenario]:
    history = harness.run(scenario, repeat)
    enough = all(len(epoch.ids) >= streams.TELLING_LENGTH for epoch in history.epochs)
    assume(enough, "an epoch held too few samples to tell one order from another")
    return history


@requirement("SEED-01", [*JOBS, SEED_ZERO, FROM_FILES, LAUNCHED_BY_SPAWN], quick=[ALONE, WITH_WORKERS])
def test_same_seed_same_order(harness: Harness, scenario: Scenario) -> None:
    """Forked runs share the seed of `hash`, so one case compares with new interpreters."""
    first, second = run_with_samples(harness, scenario), harness.run(replace(scenario, launcher="fork"), 1)
    expect(streams.same_order(first, second, f"with seed {scenario.seed} in a new process"))


@requirement("SEED-02", [*JOBS, SEED_ZERO], quick=[WITH_WORKERS])
def test_other_seed_other_order(harness: Harness, scenario: Scenario) -> None:
    expect(
        streams.other_order(
            run_with_samples(harness, scenario), run_with_samples(harness, _next_seed(scenario))
        )
    )


@requirement(
    "SEED-03",
    [*JOBS, *NEVER_SEEDED, ALL_FILES, seeded(workers=2, epochs=4, abandon=12), seeded(abandon=12)],
    quick=[WITH_WORKERS, NEVER_SEEDED[0]],
)
def test_new_order_each_epoch(harness: Harness, scenario: Scenario) -> None:
    expect(streams.new_order_each_epoch(run_with_samples(harness, scenario)))


@requirement("SEED-04", [*JOBS, SEED_ZERO, seeded(workers=2, shuffle=False)], quick=[ALONE, WITH_WORKERS])
def test_same_seed_same_draws(harness: Harness, scenario: Scenario) -> None:
    first, second = run_with_samples(harness, scenario), run_with_samples(harness, scenario, 1)
    expect(streams.same_random_numbers(first, second, f"with seed {scenario.seed} in a new process"))


@requirement("SEED-05", [*JOBS, *NEVER_SEEDED, seeded(ranks=3, workers=3)], quick=[WITH_WORKERS, ON_RANKS])
def test_draws_differ(harness: Harness, scenario: Scenario) -> None:
    expect(randomness.distinct_random_numbers(run_with_samples(harness, scenario)))


@requirement("SEED-06", [s for s in JOBS + NEVER_SEEDED if s.ranks > 1], quick=[ON_RANKS, NEVER_SEEDED[2]])
def test_ranks_shuffle_alike(harness: Harness, scenario: Scenario) -> None:
    """Only ranks that shuffle alike can divide the data between them."""
    history = harness.run(scenario)
    if not streams.holds(delivery.whole_epochs(history)):
        unshuffled = delivery.whole_epochs(harness.run(replace(scenario, shuffle=False)))
        assume(streams.holds(unshuffled), "the ranks do not divide the data even without a shuffle")
    expect(delivery.whole_epochs(history))


@requirement("SEED-07", [s for s in JOBS + NEVER_SEEDED if s.ranks > 1], quick=[ON_RANKS])
def test_samples_move_between_ranks(harness: Harness, scenario: Scenario) -> None:
    expect(streams.new_shard_each_epoch(run_with_samples(harness, scenario)))


@requirement(
    "SEED-08",
    [
        Scenario(size=96, ranks=ranks, workers=count, seed=seed, feature="shuffle_after_split")
        for ranks, count, seed in ((1, 3, None), (2, 0, 7), (2, 1, 7), (3, 2, 7))
    ],
    quick=[Scenario(size=96, ranks=2, workers=2, feature="shuffle_after_split")],
)
def test_shards_shuffle_apart(harness: Harness, scenario: Scenario) -> None:
    history = run_with_samples(harness, scenario)
    need_several_shards(history)
    expect(streams.own_shuffle_in_each_shard(history))


@requirement(
    "SEED-09",
    [SlowWorker(workers=3, slow=1), ONE_SLOW_WORKER],
    quick=[SlowWorker(workers=2)],
)
def test_slow_worker(harness: Harness, scenario: SlowWorker) -> None:
    slowed = harness.run(scenario)
    assume(slowed.of(Step) and workers.workers_ran(slowed), "no worker transformed a sample")
    expect(streams.same_order(harness.run(replace(scenario, slow=None)), slowed, "with one slow worker"))


@requirement(
    "SEED-10",
    [
        WatchedGenerators(shuffle=True),
        WatchedGenerators(ranks=2, shuffle=True, draws=True),
        WatchedGenerators(ranks=2, workers=1, shuffle=True),
    ],
    quick=[
        WatchedGenerators(shuffle=True, draws=True),
        WatchedGenerators(workers=2, shuffle=True, draws=True),
    ],
)
def test_callers_generators(harness: Harness, scenario: WatchedGenerators) -> None:
    expect(randomness.untouched_generators(harness.run(scenario)))


@requirement("SEED-11", [*JOBS, SEED_ZERO], quick=[WITH_WORKERS])
def test_seed_and_epoch_do_not_add_up(harness: Harness, scenario: Scenario) -> None:
    first, second = run_with_samples(harness, scenario), run_with_samples(harness, _next_seed(scenario))
    expect(streams.other_order(first, second, epochs_apart=1))


@requirement(
    "SEED-12",
    [
        seeded(size=50, workers=3, feature="any_layout"),
        seeded(workers=1, batch_size=None, feature="any_layout"),
        seeded(ranks=2, workers=2, feature="any_layout"),
    ],
    quick=[seeded(workers=2, feature="any_layout")],
)
def test_any_number_of_workers(harness: Harness, scenario: Scenario) -> None:
    history = run_with_samples(harness, scenario)
    other = harness.run(replace(scenario, workers=_other_workers(harness, scenario)), 1)
    change = f"with {scenario.workers} workers in place of {other.scenario.workers}"
    expect(streams.same_order(other, history, change))
    expect(streams.same_random_numbers(other, history, change))


def _next_seed(scenario: Scenario) -> Scenario:
    return replace(scenario, seed=(scenario.seed or 0) + 1)


def _other_workers(harness: Harness, scenario: Scenario) -> int:
    return 0 if harness.supports(replace(scenario, workers=0)) else scenario.workers + 1
