"""SEED: deterministic seeds, and randomness where it belongs."""

from dataclasses import asdict, replace

from loaderproof._checkers import delivery, randomness, shuffling, streams, workers
from loaderproof._harness.controller.harness import Harness
from loaderproof._history import History
from loaderproof._history.events import Step
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.seed import SlowWorker, TwoSeeds, WatchedGenerators
from loaderproof._suite import large
from loaderproof._suite.cases import assume, expect, requirement
from loaderproof._suite.comparing import (
    ONE_SLOW_WORKER,
    assume_delivered,
    is_whole,
    need_seed,
    need_several_shards,
)
from loaderproof._suite.sweeps import LAUNCHED_BY_SPAWN, seeded

ALONE, WITH_WORKERS, ON_RANKS = seeded(), seeded(workers=2), seeded(ranks=2, workers=2)
JOBS = [ALONE, seeded(workers=1), WITH_WORKERS, ON_RANKS, seeded(ranks=3)]
SEED_ZERO = seeded(workers=3, seed=0)
NEVER_SEEDED = [replace(job, seed=None) for job in (ALONE, WITH_WORKERS, ON_RANKS, seeded(ranks=3))]
FROM_FILES = seeded(ranks=2, files="unequal")
# On one rank: a loader that shuffles only files would often repeat the order of a rank's three or four.
ALL_FILES = seeded(files="unequal")
LARGE_ON_RANKS = [
    large.MANY_PROCESSES,
    large.MANY_EPOCHS_ON_NODES,
    large.MANY_STEPS_ON_RANKS,
    *large.ODD_SEEDS,
]
LARGE = [large.MANY_WORKERS, large.MANY_EPOCHS, large.BEGINNINGS, *LARGE_ON_RANKS]
# Each of these is run a second time.
REPEATED = [large.MANY_WORKERS, large.MANY_EPOCHS, large.EIGHT_RANKS, large.BEGINNINGS, *large.ODD_SEEDS]
NEVER_SEEDED_ON_NODES = seeded(size=200, ranks=4, nodes=2, seed=None, epochs=2)
# Seeds that agree in their low 32 bits, and seeds that are one number as floats.
SEED_PAIRS = [
    TwoSeeds(**asdict(seeded(seed=one)), other_seed=other)
    for one, other in (
        (7, 2**32 + 7),
        (2**32, 2**33),
        (2**32, 2**62 + 2**32),
        (large.LARGEST_SEED - 1, large.LARGEST_SEED),
    )
]


def run_with_samples(harness: Harness, scenario: Scenario, repeat: int = 0) -> History[Scenario]:
    need_seed(harness, scenario)
    history = harness.run(scenario, repeat)
    enough = all(len(epoch.ids) >= streams.TELLING_LENGTH for epoch in history.epochs)
    assume_delivered(history)
    assume(enough, "an epoch held too few samples to tell one order from another")
    return history


@requirement(
    "SEED-01",
    [*JOBS, SEED_ZERO, FROM_FILES, LAUNCHED_BY_SPAWN, *REPEATED],
    quick=[ALONE, WITH_WORKERS],
)
def test_same_seed_same_order(harness: Harness, scenario: Scenario) -> None:
    """Forked runs share the seed of `hash`, so one case compares with new interpreters."""
    first, second = run_with_samples(harness, scenario), harness.run(replace(scenario, launcher="fork"), 1)
    expect(streams.same_order(first, second, f"with seed {scenario.seed} in a new process"))


@requirement(
    "SEED-02", [*JOBS, SEED_ZERO, large.MANY_EPOCHS, large.BEGINNINGS, *SEED_PAIRS], quick=[WITH_WORKERS]
)
def test_other_seed_other_order(harness: Harness, scenario: Scenario) -> None:
    expect(streams.other_order(*_with_two_seeds(harness, scenario)))


@requirement(
    "SEED-03",
    [*JOBS, *NEVER_SEEDED, ALL_FILES, seeded(workers=2, epochs=4, abandon=12), seeded(abandon=12), *LARGE],
    quick=[WITH_WORKERS, NEVER_SEEDED[0]],
)
def test_new_order_each_epoch(harness: Harness, scenario: Scenario) -> None:
    expect(streams.new_order_each_epoch(run_with_samples(harness, scenario)))


@requirement(
    "SEED-04", [*JOBS, SEED_ZERO, seeded(workers=2, shuffle=False), *REPEATED], quick=[ALONE, WITH_WORKERS]
)
def test_same_seed_same_draws(harness: Harness, scenario: Scenario) -> None:
    first, second = run_with_samples(harness, scenario), run_with_samples(harness, scenario, 1)
    expect(streams.same_random_numbers(first, second, f"with seed {scenario.seed} in a new process"))


@requirement(
    "SEED-05",
    [*JOBS, *NEVER_SEEDED, seeded(ranks=3, workers=3), *LARGE, large.MANY_STEPS, large.MUCH_DATA],
    quick=[WITH_WORKERS, ON_RANKS],
)
def test_draws_differ(harness: Harness, scenario: Scenario) -> None:
    expect(randomness.distinct_random_numbers(run_with_samples(harness, scenario)))


@requirement(
    "SEED-06",
    [s for s in JOBS + NEVER_SEEDED if s.ranks > 1]
    + [*LARGE_ON_RANKS, large.MUCH_DATA_ON_NODES, NEVER_SEEDED_ON_NODES],
    quick=[ON_RANKS, NEVER_SEEDED[2]],
)
def test_ranks_shuffle_alike(harness: Harness, scenario: Scenario) -> None:
    """Only ranks that shuffle alike can divide the data between them."""
    need_seed(harness, scenario)
    history = harness.run(scenario)
    if not streams.holds(delivery.whole_epochs(history)):
        unshuffled = delivery.whole_epochs(harness.run(replace(scenario, shuffle=False)))
        assume(streams.holds(unshuffled), "the ranks do not divide the data even without a shuffle")
    expect(delivery.whole_epochs(history))


@requirement(
    "SEED-07",
    [s for s in JOBS + NEVER_SEEDED if s.ranks > 1] + [*LARGE_ON_RANKS, large.MUCH_DATA_ON_NODES],
    quick=[ON_RANKS],
)
def test_samples_move_between_ranks(harness: Harness, scenario: Scenario) -> None:
    expect(streams.new_shard_each_epoch(run_with_samples(harness, scenario)))


@requirement(
    "SEED-08",
    [
        Scenario(size=96, ranks=ranks, workers=count, seed=seed, feature="shuffle_after_split")
        for ranks, count, seed in ((1, 3, None), (2, 0, 7), (2, 1, 7), (3, 2, 7))
    ]
    + [Scenario(size=640, ranks=4, nodes=2, workers=5, epochs=1, feature="shuffle_after_split")],
    quick=[Scenario(size=96, ranks=2, workers=2, feature="shuffle_after_split")],
)
def test_shards_shuffle_apart(harness: Harness, scenario: Scenario) -> None:
    history = run_with_samples(harness, scenario)
    need_several_shards(history)
    expect(streams.own_shuffle_in_each_shard(history))


@requirement(
    "SEED-09",
    [SlowWorker(workers=3, slow=1), SlowWorker(size=96, workers=8, slow=6), ONE_SLOW_WORKER],
    quick=[SlowWorker(workers=2)],
)
def test_slow_worker(harness: Harness, scenario: SlowWorker) -> None:
    slowed = harness.run(scenario)
    assume(slowed.of(Step) and workers.workers_ran(slowed), "no worker transformed a sample")
    expect(streams.same_order(harness.run(replace(scenario, slow=None)), slowed, "with one slow worker"))
    assume_delivered(slowed)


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
def test_callers_generators(harness: Harness, scenario: WatchedGenerators) -> str | None:
    expect(randomness.untouched_generators(history := harness.run(scenario)))
    assume_delivered(history)
    unchecked = "not checked while the loader was built, since its recipe seeds the generators then"
    return unchecked if history.promises.seeds_globals else None


@requirement("SEED-11", [*JOBS, SEED_ZERO, large.MANY_EPOCHS, large.BEGINNINGS], quick=[WITH_WORKERS])
def test_seed_and_epoch_do_not_add_up(harness: Harness, scenario: Scenario) -> None:
    expect(streams.other_order(*_with_two_seeds(harness, scenario), same_epoch=False))


@requirement(
    "SEED-12",
    [
        seeded(size=50, workers=3, feature="any_layout"),
        seeded(workers=1, batch_size=None, feature="any_layout"),
        seeded(ranks=2, workers=2, feature="any_layout"),
        seeded(size=200, workers=8, epochs=1, feature="any_layout"),
    ],
    quick=[seeded(workers=2, feature="any_layout")],
)
def test_any_number_of_workers(harness: Harness, scenario: Scenario) -> None:
    history = run_with_samples(harness, scenario)
    other = harness.run(replace(scenario, workers=_other_workers(harness, scenario)), 1)
    change = f"with {scenario.workers} workers in place of {other.scenario.workers}"
    expect(streams.same_order(other, history, change))
    expect(streams.same_random_numbers(other, history, change))


@requirement(
    "SEED-15",
    [large.MUCH_DATA, large.MANY_STEPS, Scenario(size=1200, batch_size=100, shuffle=True, epochs=20)],
    quick=[Scenario(size=2400, batch_size=100, shuffle=True, epochs=2)],
)
def test_the_shuffle_mixes(harness: Harness, scenario: Scenario) -> str:
    batch_size = shuffling.telling_batch_size(scenario, harness.promises(scenario))
    history = harness.run(replace(scenario, batch_size=batch_size))
    assume(streams.holds(delivery.whole_epochs(history)), "the epochs are not whole")
    expect(shuffling.mixes_well(history))
    figures = shuffling.Mixing.of(shuffling.batch_order(history.epochs[0]), scenario.size)
    smaller = "" if batch_size == scenario.batch_size else f" in batches of {batch_size}"
    return f"of {scenario.size:,} samples{smaller}, {figures}"


@requirement(
    "SEED-16",
    [seeded(seed=2**32 + 7), large.ODD_SEEDS[1]],
    quick=[seeded(seed=large.LARGEST_SEED)],
)
def test_a_large_seed_is_accepted(harness: Harness, scenario: Scenario) -> None:
    if not is_whole(harness.attempt(scenario)):
        assume(is_whole(harness.attempt(replace(scenario, seed=7))), "the loader fails with a small seed too")
        expect(delivery.whole_epochs(harness.run(scenario)))


@requirement("SEED-17", [ALONE, ON_RANKS, SEED_ZERO, large.MANY_EPOCHS, *SEED_PAIRS], quick=[WITH_WORKERS])
def test_other_seed_other_random_numbers(harness: Harness, scenario: Scenario) -> None:
    """The second run starts from other global generators, so a loader that seeds none is left to SEED-04."""
    if any(randomness.other_random_numbers(*_with_two_seeds(harness, scenario))):
        expect(randomness.other_random_numbers(*_with_two_seeds(harness, scenario, repeat=1)))


def _with_two_seeds(
    harness: Harness, scenario: Scenario, repeat: int = 0
) -> tuple[History[Scenario], History[Scenario]]:
    first, second = scenario, replace(scenario, seed=(scenario.seed or 0) + 1)
    if isinstance(scenario, TwoSeeds):
        first, second = scenario.seeded(scenario.seed), scenario.seeded(scenario.other_seed)
    return run_with_samples(harness, first), run_with_samples(harness, second, repeat)


def _other_workers(harness: Harness, scenario: Scenario) -> int:
    return 0 if harness.supports(replace(scenario, workers=0)) else scenario.workers + 1
