"""Checkpoints: one job saves its state at every point, and a new job resumes from each of some of them."""

from dataclasses import replace

from loaderproof._checkers import resume
from loaderproof._checkers.delivery import stated_tolerance
from loaderproof._checkers.finding import Finding
from loaderproof._checkers.resume import Resumption, each_sample_once, same_steps
from loaderproof._checkers.state import does_not_grow, loads_safely, skips_cheaply
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.errors import OtherFault
from loaderproof._history.events import Step
from loaderproof._scenarios.resume import Cut, Mismatch, Resume, Unsaved, Weigh, Weighed
from loaderproof._suite.cases import Violated, assume, expect, requirement
from loaderproof._suite.resume_driver import ResumeDriver, Stage
from loaderproof._suite.resuming import (
    assume_fitting_resume,
    expect_exact,
    expect_same_random_numbers,
    own_tolerance,
    refusal,
    resumed,
    saving_works,
)

USUAL = Resume(workers=2, batch_size=4, shuffle=True, draws=True)
ALONE = Resume(shuffle=True, draws=True, cuts=10)
RANKS = Resume(size=47, ranks=2, workers=2, batch_size=4, shuffle=True, draws=True, cuts=3)
UNSEEDED = Resume(workers=1, batch_size=4, shuffle=True, seed=None, cuts=2)
BUFFERED = Resume(workers=2, shuffle=True, draws=True, feature="shuffle_after_split", cuts=3)
FILTERED = Resume(size=47, workers=3, shuffle=True, draws=True, filter="lopsided", cuts=3)
# Long enough to outlast windows of prefetching and reseeding.
LONG = Resume(size=2500, workers=2, batch_size=50, shuffle=True, draws=True, epochs=2, cuts=3)
CORNERS = [
    Resume(size=8, workers=3, cuts=4),
    Resume(batch_size=4, cuts=3),
    Resume(ranks=3, shuffle=True, cuts=3),
    Resume(size=47, ranks=2, workers=1, filter="lopsided", cuts=2),
    Resume(size=47, workers=2, batch_size=4, shuffle=True, files="unequal", cuts=3),
    Resume(workers=2, batch_size=4, shuffle=True, feature="drop_last", cuts=2),
    Resume(workers=2, shuffle=True, feature="dispatch", cuts=3),
    Resume(ranks=2, batch_size=2, feature="evaluation", cuts=2),
    Resume(size=47, workers=2, batch_size=4, shuffle=True, feature="any_layout", cuts=2),
    # New interpreters, which share not even a hash seed.
    Resume(shuffle=True, launcher="spawn", cuts=1),
]
MANY_WORKERS = Resume(size=403, workers=8, batch_size=4, shuffle=True, draws=True, epochs=2, cuts=1)


@requirement(
    "CKPT-01", [ALONE, UNSEEDED, BUFFERED, FILTERED, LONG, *CORNERS, MANY_WORKERS], quick=[USUAL, RANKS]
)
def test_resumes_into_the_rest_of_the_epoch(harness: Harness, scenario: Resume) -> None:
    driver = ResumeDriver(harness, scenario)
    for cut in driver.mid_cuts():
        expect_exact(driver, cut, [cut.epoch])


@requirement("CKPT-02", [ALONE, RANKS, replace(ALONE, size=8, batch_size=4)], quick=[USUAL])
def test_resumes_at_the_edges_of_an_epoch(harness: Harness, scenario: Resume) -> None:
    driver = ResumeDriver(harness, scenario)
    cuts = [Cut(0, "last"), Cut(0, "end"), Cut(1, "end"), Cut(0, 0)]
    # A lazy loader has not left the last epoch until its first step, so for it this is that epoch's end.
    if driver.saved().promises.resume_after_end == "next":
        cuts.append(Cut(1, 0))
    for cut in [*cuts, Cut(0, "built")]:
        try:
            expect_exact(driver, cut, range(cut.epoch, cut.epoch + 2))
        except Violated as violated:
            if not (field := {"last": "resume_after_last_step", "end": "resume_after_end"}.get(str(cut.at))):
                raise
            declared = f"; the adapter's Promises.{field} is {getattr(driver.saved().promises, field)!r}"
            raise Violated(Finding(violated.finding.message + declared, violated.finding.evidence)) from None


@requirement("CKPT-03", [ALONE, RANKS, BUFFERED], quick=[USUAL])
def test_stays_exact_over_a_chain_of_resumes(harness: Harness, scenario: Resume) -> None:
    driver = ResumeDriver(harness, scenario)
    assume(driver.steps(0) > 4, "an epoch has too few steps for a chain of resumes")
    saves = [Cut(0, 2), Cut(0, "built"), Cut(0, 1), Cut(0, "end"), Cut(1, 3), Cut(1, 0)]

    def chain(length: int) -> Finding | None:
        stages = [Stage(driver.scenario, until) for until in [*saves[:length], None]]
        try:
            expect_exact(driver, Cut(0, 1), [0, 1], stages)
        except Violated as violated:
            return violated.finding
        return None

    if chain(len(saves)):
        # The shortest chain that fails shows which kind of save goes wrong.
        for length, save in enumerate([None, *saves]):
            if finding := chain(length):
                link = f"; it was right until a resumed job was saved {save}" if save else ""
                raise Violated(Finding(finding.message + link, finding.evidence))


@requirement("CKPT-04", [ALONE, RANKS, UNSEEDED, BUFFERED, FILTERED], quick=[USUAL])
def test_later_epochs_are_those_of_the_uninterrupted_run(harness: Harness, scenario: Resume) -> None:
    driver = ResumeDriver(harness, scenario)
    for cut in driver.mid_cuts():
        expect_exact(driver, cut, range(cut.epoch + 1, scenario.epochs))


@requirement("CKPT-05", [ALONE, RANKS, BUFFERED], quick=[USUAL])
def test_taking_the_state_changes_nothing(harness: Harness, scenario: Resume) -> None:
    driver, epochs = ResumeDriver(harness, scenario), range(scenario.epochs)
    saved, unsaved = driver.saved(), driver.unsaved()
    assume(len(saved.of(Unsaved)) < len(saved.of(Step)), "the loader's state could not be taken")

    def watched(repeat: int) -> Resumption:
        return Resumption(scenario, [driver.saved(repeat).epochs], "with its state taken at every step")

    tolerance = resume.usual_tolerance(unsaved) | stated_tolerance(scenario, saved.promises)
    expect(each_sample_once(watched(0), epochs, scenario.expected_ids, tolerance))
    if any(same_steps(watched(0), epochs, unsaved.epochs)):
        if driver.repeats(unsaved):
            expect(same_steps(watched(1), epochs, unsaved.epochs))
    elif any(resume.same_random_numbers(watched(0), epochs, unsaved.epochs)) and driver.repeats(
        unsaved, resume.numbers
    ):
        expect(resume.same_random_numbers(watched(0), epochs, unsaved.epochs))


@requirement(
    "CKPT-06",
    [
        Mismatch(workers=2, batch_size=4, shuffle=True, draws=True, to_seed=8),
        Mismatch(shuffle=True, to_size=17),
        Mismatch(workers=2, batch_size=4, shuffle=True, draws=True, to_size=24),
        Mismatch(size=48, ranks=2, batch_size=4, shuffle=True, to_seed=8),
        Mismatch(batch_size=4, to_size=31),
        # A folder that has gained or lost files.
        Mismatch(size=24, shuffle=True, files="fours", feature="listed_files", to_size=32),
        Mismatch(size=24, workers=2, shuffle=True, files="fours", feature="listed_files", to_size=16),
    ],
    quick=[Mismatch(shuffle=True, to_seed=8), Mismatch(shuffle=True, to_size=31)],
)
def test_a_state_that_does_not_fit_is_right_or_refused(harness: Harness, scenario: Mismatch) -> str | None:
    driver, stages = saving_works(ResumeDriver(harness, scenario)), [Stage(scenario.changed())]
    assume_fitting_resume(driver, cut := driver.mid_cuts()[0])
    if error := refusal(driver, cut, stages):
        return error
    resumption, tolerance = resumed(driver, cut, stages), own_tolerance(driver)
    # It may finish the epoch over the old data, or over the new, of which it has delivered some.
    if any(each_sample_once(resumption, [cut.epoch], scenario.expected_ids, tolerance)):
        delivered = {id for each in resumption.attempts[0] if each.number == cut.epoch for id in each.ids}
        expect(
            each_sample_once(
                resumption, [cut.epoch], delivered | set(stages[0].scenario.expected_ids), tolerance
            )
        )
    return None


@requirement("CKPT-07", [ALONE, RANKS, BUFFERED, FILTERED, LONG, MANY_WORKERS], quick=[USUAL])
def test_draws_repeat_after_a_resume(harness: Harness, scenario: Resume) -> None:
    driver = ResumeDriver(harness, scenario)
    for cut in driver.mid_cuts():
        expect_same_random_numbers(driver, cut)


@requirement("CKPT-08", [Weigh(workers=2, shuffle=True)], quick=[Weigh(shuffle=True)])
def test_the_state_is_small_and_safe(harness: Harness, scenario: Weigh) -> None:
    small = harness.run(scenario)
    expect(loads_safely(small))
    assume(
        len({each.digest for each in small.of(Weighed)}) > 1, "the state never changes, so it is no position"
    )
    tripled = harness.run(replace(scenario, size=3 * scenario.size))
    assume(tripled.of(Weighed), "the loader delivered nothing")
    if growth := list(does_not_grow(small, tripled)):
        # A bounded state may grow for a while, as its buffer fills or its numbers get longer.
        larger = harness.run(replace(scenario, size=9 * scenario.size))
        assume(larger.of(Weighed), "the loader delivered nothing")
        if any(does_not_grow(tripled, larger)):
            expect(growth)


@requirement(
    "CKPT-09",
    [Resume(size=6000, workers=2, batch_size=100, shuffle=True, epochs=1, counted=True)],
    quick=[Resume(size=3000, batch_size=100, shuffle=True, epochs=1, counted=True)],
)
def test_a_resume_skips_without_transforming(harness: Harness, scenario: Resume) -> None:
    driver = ResumeDriver(harness, scenario)
    cut = Cut(0, driver.steps(0) * 9 // 10)
    resumption, run = resumed(driver, cut), driver.resume(cut)[1]
    if any(each_sample_once(resumption, [0], scenario.expected_ids, own_tolerance(driver))):
        raise OtherFault("the resume does not deliver the rest of the epoch", "CKPT-01")
    assume(run.transformed, "the resumed job never called the transform")
    expect(skips_cheaply([id for each in resumption.attempts[0] for id in each.ids], run.transformed))
