"""Elastic training: restarts under torchrun, and resumes with other numbers of ranks and workers."""

from dataclasses import replace

from loaderproof._checkers import resume
from loaderproof._checkers.delivery import stated_tolerance
from loaderproof._checkers.elastic import committed_by, epochs_of, launcher_failed, same_global_batches
from loaderproof._checkers.finding import Finding, where
from loaderproof._checkers.resume import Resumption, each_sample_once, same_steps
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.errors import NotRun
from loaderproof._history import Breakdown, History
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.restart import LifeEnded, NodeChange, Restart
from loaderproof._scenarios.resume import Cut, Resize
from loaderproof._suite.cases import Violated, assume, expect, requirement
from loaderproof._suite.comparing import assume_delivered
from loaderproof._suite.resume_driver import ResumeDriver, Stage
from loaderproof._suite.resuming import (
    expect_the_unseen,
    expect_the_unseen_or_a_refusal,
    expect_whole_epochs,
    own_tolerance,
    saving_works,
)
from loaderproof_reports._text import count

_LAUNCHES = 3

RESTART = Restart(workers=2)
MORE_WORKERS = Resize(workers=2, batch_size=4, shuffle=True, to_workers=3, cuts=3)
OTHER_WORKERS = [
    Resize(workers=3, shuffle=True, to_workers=1, cuts=2),
    Resize(workers=2, batch_size=4, shuffle=True, to_workers=0, cuts=3),
    Resize(size=23, to_workers=2, cuts=2),
    Resize(ranks=2, workers=1, batch_size=4, shuffle=True, to_workers=2, cuts=2),
    Resize(size=203, workers=2, batch_size=4, shuffle=True, to_workers=3, cuts=3),
]
TWICE = Resize(ranks=2, batch_size=2, shuffle=True, to_ranks=3, then_ranks=1, cuts=2)
OTHER_RANKS = [
    Resize(workers=2, shuffle=True, to_ranks=3, to_workers=1, then_ranks=2, cuts=2),
    Resize(ranks=3, workers=1, batch_size=2, to_ranks=1, to_workers=2, then_ranks=2, cuts=2),
    Resize(
        ranks=2, workers=1, batch_size=2, shuffle=True, feature="any_layout", to_ranks=1, then_ranks=3, cuts=1
    ),
]
# A loader may well refuse these; what it must not do is guess.
HARD_TO_RESIZE = [
    Resize(workers=2, shuffle=True, feature="shuffle_after_split", to_workers=3, cuts=1),
    Resize(workers=2, filter="lopsided", to_workers=1, cuts=1),
    Resize(workers=2, batch_size=4, files="unequal", to_workers=3, cuts=1),
]
FEWER_WORKERS = Resize(size=840, workers=8, batch_size=4, shuffle=True, epochs=2, to_workers=5, cuts=1)
ONCE = Resize(ranks=2, batch_size=2, shuffle=True, to_ranks=3, cuts=2)


@requirement("ELASTIC-01", quick=[RESTART])
def test_a_restart_from_a_checkpoint_commits_the_uninterrupted_stream(
    harness: Harness, scenario: Restart
) -> None:
    driver = ResumeDriver(harness, scenario, launcher="fork")
    saved, history = driver.saved(), _launch(harness, scenario)
    how = "restarted by torchrun from its checkpoint after a rank was killed"
    if history.breakdown and not _replayed(history):
        raise NotRun(f"the job broke down before its checkpoint: {history.breakdown.message}")
    _expect_no_breakdown(history, history.breakdown, how)
    _assume_cut_short(history, life=1)
    resumption = Resumption(scenario, [committed_by(history, 1), epochs_of(history, 2)], how)
    expect(each_sample_once(resumption, [1, 2], scenario.expected_ids, own_tolerance(driver)))
    findings = list(same_steps(resumption, [1, 2], saved.epochs))
    if findings and resume.begins(saved.epochs, resumption.attempts[0]) and driver.repeats(saved):
        expect(findings)


@requirement("ELASTIC-02", quick=[RESTART])
def test_a_restart_with_no_checkpoint_replays_the_epoch(harness: Harness, scenario: Restart) -> None:
    driver = ResumeDriver(harness, scenario, launcher="fork")
    unsaved, history = driver.unsaved(), _launch(harness, scenario)
    how = "restarted by torchrun with no checkpoint"
    if history.breakdown and not history.of(LifeEnded):
        raise NotRun(f"the job broke down before a rank was killed: {history.breakdown.message}")
    _expect_no_breakdown(history, None if _replayed(history) else history.breakdown, how)
    _assume_cut_short(history, life=0)
    resumption = Resumption(scenario, [epochs_of(history, 1)], how)
    tolerance = resume.usual_tolerance(unsaved) | stated_tolerance(scenario, history.promises)
    assume_delivered(unsaved)
    expect(each_sample_once(resumption, [0], scenario.expected_ids, tolerance))
    findings = list(same_steps(resumption, [0], unsaved.epochs))
    if findings and resume.begins(unsaved.epochs, epochs_of(history, 0)) and driver.repeats(unsaved):
        expect(findings)


@requirement(
    "ELASTIC-03",
    [*OTHER_WORKERS, TWICE, *OTHER_RANKS, *HARD_TO_RESIZE, FEWER_WORKERS],
    quick=[MORE_WORKERS, ONCE],
)
def test_a_resize_is_right_or_refused(harness: Harness, scenario: Resize) -> str | None:
    driver = saving_works(ResumeDriver(harness, scenario))
    errors = [expect_the_unseen_or_a_refusal(driver, *resize) for resize in _resizes(driver, scenario)]
    return next(filter(None, errors), None)


@requirement("ELASTIC-04", [*OTHER_WORKERS, FEWER_WORKERS], quick=[MORE_WORKERS])
def test_resumes_with_another_number_of_workers(harness: Harness, scenario: Resize) -> None:
    driver = saving_works(ResumeDriver(harness, scenario))
    for cut, stages in _resizes(driver, scenario):
        expect_the_unseen(driver, cut, stages)


@requirement("ELASTIC-05", OTHER_RANKS, quick=[TWICE])
def test_resumes_with_other_numbers_of_ranks(harness: Harness, scenario: Resize) -> None:
    driver = saving_works(ResumeDriver(harness, scenario))
    for cut, stages in _resizes(driver, scenario):
        expect_the_unseen(driver, cut, stages)


@requirement("ELASTIC-06", [NodeChange(ranks=1, workers=2)], quick=[NodeChange()])
def test_resumes_when_a_node_joins_or_leaves(harness: Harness, scenario: NodeChange) -> None:
    driver = ResumeDriver(harness, scenario, launcher="fork", ranks=scenario.lives[0].ranks)
    driver.saved()  # a loader with no state is unsupported, and spared the launch
    history = _launch(harness, scenario)
    how = f"resumed on {count(scenario.ranks, 'rank')} after a node {'joined' if scenario.joins else 'left'}"
    if history.breakdown and not history.of(LifeEnded):
        raise NotRun(f"the job broke down before its nodes changed: {history.breakdown.message}")
    _expect_no_breakdown(history, history.breakdown, how)
    _assume_cut_short(history, life=0)
    resumption = Resumption(scenario, [committed_by(history, 0), epochs_of(history, 1)], how)
    expect_whole_epochs(driver, resumption, 0, [scenario.plain(launcher="fork")])


@requirement(
    "ELASTIC-07",
    [Scenario(size=53, workers=2, batch_size=12, shuffle=True, epochs=2, feature="any_layout")],
    quick=[Scenario(size=48, batch_size=12, shuffle=True, epochs=2, feature="any_layout")],
)
def test_global_batches_are_the_same_for_any_number_of_ranks(harness: Harness, scenario: Scenario) -> None:
    alone = harness.run(scenario)
    assume_delivered(alone)
    for ranks in (2, 3):
        shared = replace(scenario, ranks=ranks, batch_size=(scenario.batch_size or 1) // ranks)
        expect(same_global_batches(alone, harness.run(shared)))


def _resizes(driver: ResumeDriver, scenario: Resize) -> list[tuple[Cut, list[Stage]]]:
    *middle, final = scenario.resized()
    cuts = driver.mid_cuts()
    if middle:
        # Early enough for the second job to take its steps and leave some to the third.
        cuts = [Cut(1, 3), Cut(0, 2)][: scenario.cuts]
        assume(driver.steps(0) > 6, "an epoch has too few steps to be resized twice")
    return [(cut, [*(Stage(each, Cut(cut.epoch, 3)) for each in middle), Stage(final)]) for cut in cuts]


def _launch(harness: Harness, scenario: Restart) -> History[Restart]:
    for repeat in range(_LAUNCHES):
        history = harness.attempt(scenario, repeat)
        if not launcher_failed(history):
            return history
    raise NotRun(f"torchrun failed {_LAUNCHES} times between two starts of the job, while no loader ran")


def _replayed(history: History[Restart]) -> bool:
    return sum(each.ended for each in epochs_of(history, 1) if each.number == 0) == history.scenario.ranks


def _expect_no_breakdown(history: History[Restart], breakdown: Breakdown | None, how: str) -> None:
    """Which life broke down decides whose finding it is, so the tests charge it themselves."""
    if breakdown:
        message = f"{how}, {breakdown.message} {where(history.scenario, breakdown.epoch)}"
        raise Violated(Finding(message, breakdown.evidence))


def _assume_cut_short(history: History[Restart], life: int) -> None:
    last = [each for each in epochs_of(history, life) if each.number == history.scenario.lives[life].ends_in]
    assume(last and not any(each.ended for each in last), "the epoch was over before the job was cut short")
