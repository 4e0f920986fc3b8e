"""What the tests of CKPT and ELASTIC have in common."""

from collections.abc import Sequence

from loaderproof._checkers import resume
from loaderproof._checkers.delivery import Tolerance, stated_tolerance
from loaderproof._checkers.resume import Resumption, each_sample_once, same_steps
from loaderproof._harness.controller.harness import BrokeDown
from loaderproof._harness.errors import OtherFault
from loaderproof._scenarios.resume import Cut, Resume
from loaderproof._suite.cases import Violated, assume, expect
from loaderproof._suite.resume_driver import ResumeDriver, Stage


def resumed(driver: ResumeDriver, cut: Cut, stages: Sequence[Stage] = (), repeat: int = 0) -> Resumption:
    resumption, last = driver.resume(cut, stages, repeat)
    if last.history.breakdown:
        raise driver.broken(resumption.how, last.history.breakdown)
    return resumption


def assume_fitting_resume(driver: ResumeDriver, cut: Cut) -> None:
    """The control of a resume into a changed job. What fails without the change is another finding."""
    resumption, last = driver.resume(cut)
    expected, tolerance = driver.scenario.expected_ids, own_tolerance(driver)
    if last.history.breakdown or any(each_sample_once(resumption, [cut.epoch], expected, tolerance)):
        raise OtherFault("the resume is wrong even when nothing is changed", "CKPT-01")


def refusal(driver: ResumeDriver, cut: Cut, stages: Sequence[Stage]) -> str | None:
    """What a changed job raised before it delivered anything, and only because of the state."""
    resumption, last = driver.resume(cut, stages)
    if not (last.history.breakdown and resume.refused(last.history)):
        return None
    assume_fitting_resume(driver, cut)
    ResumeDriver(driver.harness, last.history.scenario).unsaved()  # not run if it fails with no state too
    # A refusal by a later job does not excuse what an earlier one repeated.
    tolerance = _tolerance_after(driver, [stage.scenario for stage in stages])
    tolerance |= Tolerance(lost=driver.scenario.size)
    expect(each_sample_once(resumption, [cut.epoch], driver.scenario.expected_ids, tolerance))
    return f"refused: {last.history.breakdown.message}"


def saving_works(driver: ResumeDriver) -> ResumeDriver:
    try:
        driver.saved()
    except BrokeDown as broken:
        raise OtherFault(f"the state cannot be saved ({broken})", "CKPT-01") from None
    return driver


def own_tolerance(driver: ResumeDriver) -> Tolerance:
    saved = driver.saved()
    return resume.usual_tolerance(saved) | stated_tolerance(driver.scenario, saved.promises)


def expect_exact(driver: ResumeDriver, cut: Cut, epochs: Sequence[int], stages: Sequence[Stage] = ()) -> None:
    """The right samples always; the right order too, if the loader has an order that can be had again."""
    resumption, saved = resumed(driver, cut, stages), driver.saved()
    expect(each_sample_once(resumption, epochs, driver.scenario.expected_ids, own_tolerance(driver)))
    if any(same_steps(resumption, epochs, saved.epochs)) and driver.repeats(saved):
        # A second time, so that a rare race in the order is not taken for a fault of the resume.
        expect(same_steps(resumed(driver, cut, stages, repeat=1), epochs, saved.epochs))


def expect_same_random_numbers(driver: ResumeDriver, cut: Cut, stages: Sequence[Stage] = ()) -> None:
    resumption, saved = resumed(driver, cut, stages), driver.saved()
    epochs = range(cut.epoch, driver.scenario.epochs)
    in_order = not any(same_steps(resumption, epochs, saved.epochs))
    assume(in_order, "the resumed run gives other steps, so their random numbers cannot be compared")
    if findings := list(resume.same_random_numbers(resumption, epochs, saved.epochs)):
        repeatable = driver.repeats(saved, resume.numbers)
        assume(repeatable, "the random numbers differ even between uninterrupted runs")
        expect(findings)


def expect_the_unseen(driver: ResumeDriver, cut: Cut, stages: Sequence[Stage]) -> None:
    jobs = [stage.scenario for stage in stages]
    expect_whole_epochs(driver, resumed(driver, cut, stages), cut.epoch, jobs)


def expect_the_unseen_or_a_refusal(driver: ResumeDriver, cut: Cut, stages: Sequence[Stage]) -> str | None:
    if not (error := refusal(driver, cut, stages)):
        try:
            expect_the_unseen(driver, cut, stages)
        except (Violated, BrokeDown):
            assume_fitting_resume(driver, cut)
            raise
    return error


def expect_whole_epochs(driver: ResumeDriver, resumption: Resumption, first: int, jobs: list[Resume]) -> None:
    epochs, expected = range(first, driver.scenario.epochs), driver.scenario.expected_ids
    if any(each_sample_once(resumption, epochs, expected, tolerance := _tolerance_after(driver, jobs))):
        # What the last job gets wrong even without a resume is not the resume's fault.
        anyway = resume.usual_tolerance(ResumeDriver(driver.harness, jobs[-1]).unsaved())
        expect(each_sample_once(resumption, epochs, expected, tolerance | anyway))


def _tolerance_after(driver: ResumeDriver, jobs: list[Resume]) -> Tolerance:
    """Each new job may add its stated remainder to what the first one really lost or repeated."""
    resized = any(job.ranks > 1 for job in (driver.scenario, *jobs))
    stated = (stated_tolerance(job, driver.harness.promises(job), resized=resized) for job in jobs)
    return sum(stated, resume.usual_tolerance(driver.saved()))
