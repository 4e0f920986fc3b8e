"""SEED: deterministic seeds, and randomness where it belongs."""

from dataclasses import replace

from loaderproof.cases import expect, presume, requirement
from loaderproof.history import History
from loaderproof.judges import delivery, randomness, streams, workers
from loaderproof.runner.lab import Lab
from loaderproof.scenarios.base import Scenario
from loaderproof.scenarios.seed import SlowWorker, WatchedGenerators
from loaderproof.suite.comparing import ONE_SLOW_WORKER, need_several_shards
from loaderproof.suite.sweeps import LAUNCHED_BY_SPAWN, seeded

ALONE, WITH_WORKERS, ON_RANKS = seeded(), seeded(workers=2), seeded(ranks=2, workers=2)
LAYOUTS = [ALONE, seeded(workers=1), WITH_WORKERS, ON_RANKS, seeded(ranks=3)]
SEED_ZERO = seeded(workers=3, seed=0)
NEVER_SEEDED = [replace(layout, seed=None) for layout in (ALONE, WITH_WORKERS, ON_RANKS, seeded(ranks=3))]
FROM_FILES = seeded(ranks=2, files="unequal")
# On one rank: a loader that shuffles only files would often repeat the order of a rank's three or four.
ALL_FILES = seeded(files="unequal")


def run_with_samples(lab: Lab, scenario: Scenario, repeat: int = 0) -> History[Scenario]:
    history = lab.run(scenario, repeat)
    enough = all(len(epoch.ids) >= streams.TELLING_LENGTH for epoch in history.epochs)
    presume(enough, "an epoch held too few samples to tell one order from another")
    return history


@requirement("SEED-01", [*LAYOUTS, SEED_ZERO, FROM_FILES, LAUNCHED_BY_SPAWN], quick=[ALONE, WITH_WORKERS])
def test_same_seed_same_order(lab: Lab, scenario: Scenario) -> None:
    """Forked runs share the seed of `hash`, so one case compares with new interpreters."""
    first, second = run_with_samples(lab, scenario), lab.run(replace(scenario, launcher="fork"), 1)
    expect(streams.same_order(first, second, f"with seed {scenario.seed} in a new process"))


@requirement("SEED-02", [*LAYOUTS, SEED_ZERO], quick=[WITH_WORKERS])
def test_other_seed_other_order(lab: Lab, scenario: Scenario) -> None:
    expect(streams.other_order(run_with_samples(lab, scenario), run_with_samples(lab, _next_seed(scenario))))


@requirement(
    "SEED-03",
    [*LAYOUTS, *NEVER_SEEDED, ALL_FILES, seeded(workers=2, epochs=4, abandon=12), seeded(abandon=12)],
    quick=[WITH_WORKERS, NEVER_SEEDED[0]],
)
def test_new_order_each_epoch(lab: Lab, scenario: Scenario) -> None:
    expect(streams.new_order_each_epoch(run_with_samples(lab, scenario)))


@requirement("SEED-04", [*LAYOUTS, SEED_ZERO, seeded(workers=2, shuffle=False)], quick=[ALONE, WITH_WORKERS])
def test_same_seed_same_draws(lab: Lab, scenario: Scenario) -> None:
    first, second = run_with_samples(lab, scenario), run_with_samples(lab, scenario, 1)
    expect(streams.same_draws(first, second, f"with seed {scenario.seed} in a new process"))


@requirement("SEED-05", [*LAYOUTS, *NEVER_SEEDED, seeded(ranks=3, workers=3)], quick=[WITH_WORKERS, ON_RANKS])
def test_draws_differ(lab: Lab, scenario: Scenario) -> None:
    expect(randomness.distinct_draws(run_with_samples(lab, scenario)))


@requirement("SEED-06", [s for s in LAYOUTS + NEVER_SEEDED if s.ranks > 1], quick=[ON_RANKS, NEVER_SEEDED[2]])
def test_ranks_shuffle_alike(lab: Lab, scenario: Scenario) -> None:
    """Only ranks that shuffle alike can divide the data between them."""
    history = lab.run(scenario)
    if not streams.holds(delivery.whole_epochs(history)):
        unshuffled = delivery.whole_epochs(lab.run(replace(scenario, shuffle=False)))
        presume(streams.holds(unshuffled), "the ranks do not divide the data even without a shuffle")
    expect(delivery.whole_epochs(history))


@requirement("SEED-07", [s for s in LAYOUTS + NEVER_SEEDED if s.ranks > 1], quick=[ON_RANKS])
def test_samples_move_between_ranks(lab: Lab, scenario: Scenario) -> None:
    expect(streams.new_share_each_epoch(run_with_samples(lab, scenario)))


@requirement(
    "SEED-08",
    [
        Scenario(size=96, ranks=ranks, workers=count, seed=seed, feature="shuffle_after_split")
        for ranks, count, seed in ((1, 3, None), (2, 0, 7), (2, 1, 7), (3, 2, 7))
    ],
    quick=[Scenario(size=96, ranks=2, workers=2, feature="shuffle_after_split")],
)
def test_shards_shuffle_apart(lab: Lab, scenario: Scenario) -> None:
    history = run_with_samples(lab, scenario)
    need_several_shards(history)
    expect(streams.own_shuffle_in_each_shard(history))


@requirement(
    "SEED-09",
    [SlowWorker(workers=3, slow=1), ONE_SLOW_WORKER],
    quick=[SlowWorker(workers=2)],
)
def test_slow_worker(lab: Lab, scenario: SlowWorker) -> None:
    slowed = lab.run(scenario)
    presume(slowed.of("step") and workers.workers_ran(slowed), "no worker transformed a sample")
    expect(streams.same_order(lab.run(replace(scenario, slow=None)), slowed, "with one slow worker"))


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
def test_callers_generators(lab: Lab, scenario: WatchedGenerators) -> None:
    expect(randomness.untouched_generators(lab.run(scenario)))


@requirement("SEED-11", [*LAYOUTS, SEED_ZERO], quick=[WITH_WORKERS])
def test_seed_and_epoch_do_not_add_up(lab: Lab, scenario: Scenario) -> None:
    first, second = run_with_samples(lab, scenario), run_with_samples(lab, _next_seed(scenario))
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
def test_any_number_of_workers(lab: Lab, scenario: Scenario) -> None:
    history = run_with_samples(lab, scenario)
    other = lab.run(replace(scenario, workers=_other_workers(lab, scenario)), 1)
    change = f"with {scenario.workers} workers in place of {other.scenario.workers}"
    expect(streams.same_order(other, history, change))
    expect(streams.same_draws(other, history, change))


def _next_seed(scenario: Scenario) -> Scenario:
    return replace(scenario, seed=(scenario.seed or 0) + 1)


def _other_workers(lab: Lab, scenario: Scenario) -> int:
    return 0 if lab.supports(replace(scenario, workers=0)) else scenario.workers + 1
