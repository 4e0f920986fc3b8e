"""CKPT and ELASTIC in large jobs, each of which is stopped at a few given points."""

from dataclasses import replace

from loaderproof._checkers.resume import same_steps
from loaderproof._harness.controller.harness import Harness
from loaderproof._scenarios.restarts import Restarts
from loaderproof._scenarios.resume import Cut
from loaderproof._suite.cases import assume, expect, requirement
from loaderproof._suite.comparing import need_seed
from loaderproof._suite.large import LARGEST_SEED, MOST_SAMPLES
from loaderproof._suite.resume_driver import ResumeDriver, Stage
from loaderproof._suite.resuming import (
    expect_exact,
    expect_same_random_numbers,
    expect_the_unseen,
    expect_the_unseen_or_a_refusal,
    resumed,
    saving_works,
)

SHUFFLED = Restarts(batch_size=4, shuffle=True, draws=True)
LATE_EPOCH = replace(SHUFFLED, size=131, ranks=2, workers=1, epochs=20, stops="18:6")
ON_NODES = replace(SHUFFLED, size=263, ranks=8, nodes=2, epochs=2, stops="0:6")
# Stopped after more than 2**17 samples, and after more than 2**16 steps.
MANY_SAMPLES_IN = Restarts(
    size=MOST_SAMPLES, workers=2, batch_size=1024, shuffle=True, epochs=1, stops="0:129"
)
MANY_STEPS_IN = Restarts(size=66_100, epochs=1, stops="0:66000")
LONG_EPOCHS = replace(SHUFFLED, size=9001, ranks=2, workers=3, batch_size=2, epochs=2, stops="0:2101")
SEEDS = [replace(SHUFFLED, seed=seed, stops="1:2") for seed in (0, LARGEST_SEED)]
STOPPED_ONCE = [LATE_EPOCH, ON_NODES, LONG_EPOCHS, *SEEDS]

ENDLESS = replace(SHUFFLED, size=24, epochs=1, abandon=135, feature="endless")
ENDLESS_ON_NODES = replace(ENDLESS, size=102, ranks=4, nodes=2, workers=2, abandon=30)

RESIZED = [
    replace(SHUFFLED, size=840, ranks=8, nodes=2, epochs=2, stops="0:9@5x0+0:3@6x0"),
    replace(SHUFFLED, size=48, ranks=2, epochs=20, stops="17:3@3x1"),
    Restarts(size=72_000, ranks=2, batch_size=1024, shuffle=True, epochs=1, stops="0:33@3x0"),
]


def _start(harness: Harness, scenario: Restarts) -> tuple[ResumeDriver, Cut, list[Stage]]:
    need_seed(harness, scenario)
    first, *later = (stop.cut for stop in scenario.sequence)
    stages = [Stage(job, until) for job, until in zip(scenario.resized(), [*later, None], strict=True)]
    return ResumeDriver(harness, scenario), first, stages


def _expect_exact_to_the_end(harness: Harness, scenario: Restarts) -> None:
    driver, cut, stages = _start(harness, scenario)
    if scenario.feature != "endless":
        expect_exact(driver, cut, range(cut.epoch, scenario.epochs), stages)
        return
    assume(driver.steps(0) == scenario.abandon, "the endless stream ended")
    if findings := list(same_steps(resumed(driver, cut, stages), [0], driver.saved().epochs)):
        assume(driver.repeats(driver.saved()), "the stream differs even between uninterrupted runs")
        expect(findings)


@requirement(
    "CKPT-01",
    [
        *STOPPED_ONCE,
        MANY_SAMPLES_IN,
        MANY_STEPS_IN,
        replace(MANY_SAMPLES_IN, size=30_001, workers=8, stops="0:11"),
        # In the first pass over the data, and at its end. The quick case is in the twenty-first.
        *(replace(ENDLESS, stops=stops) for stops in ("0:2", "0:6")),
        replace(ENDLESS_ON_NODES, stops="0:21"),
    ],
    quick=[replace(ENDLESS, stops="0:123")],
)
def test_resumes_late_in_a_job(harness: Harness, scenario: Restarts) -> None:
    if scenario.feature == "endless":
        _expect_exact_to_the_end(harness, scenario)
    else:
        driver, cut, stages = _start(harness, scenario)
        expect_exact(driver, cut, [cut.epoch], stages)


@requirement("CKPT-02", [replace(SHUFFLED, epochs=20, stops=stops) for stops in ("17:last", "17:end")])
def test_resumes_at_the_edge_of_a_late_epoch(harness: Harness, scenario: Restarts) -> None:
    _expect_exact_to_the_end(harness, scenario)


@requirement(
    "CKPT-03",
    [
        replace(SHUFFLED, size=3000, batch_size=2, epochs=2, stops="0:1100+0:300+1:1301"),
        replace(SHUFFLED, workers=5, epochs=20, stops="9:3+10:end+16:1+19:2"),
        replace(ENDLESS, stops="0:15+0:8+0:100"),
    ],
)
def test_stays_exact_over_late_resumes(harness: Harness, scenario: Restarts) -> None:
    _expect_exact_to_the_end(harness, scenario)


@requirement("CKPT-04", STOPPED_ONCE)
def test_epochs_after_a_late_resume(harness: Harness, scenario: Restarts) -> None:
    driver, cut, stages = _start(harness, scenario)
    expect_exact(driver, cut, range(cut.epoch + 1, scenario.epochs), stages)


@requirement("CKPT-07", [*STOPPED_ONCE, replace(ENDLESS, stops="0:123")])
def test_random_numbers_after_a_late_resume(harness: Harness, scenario: Restarts) -> None:
    expect_same_random_numbers(*_start(harness, scenario))


@requirement("ELASTIC-03", RESIZED)
def test_a_late_resize_is_right_or_refused(harness: Harness, scenario: Restarts) -> str | None:
    driver, cut, stages = _start(harness, scenario)
    return expect_the_unseen_or_a_refusal(saving_works(driver), cut, stages)


@requirement("ELASTIC-05", RESIZED)
def test_resumes_late_with_other_ranks(harness: Harness, scenario: Restarts) -> None:
    driver, cut, stages = _start(harness, scenario)
    expect_the_unseen(saving_works(driver), cut, stages)
