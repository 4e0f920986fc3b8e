"""What the tests of CKPT and ELASTIC have in common."""

from collections.abc import Sequence

from loaderproof._checkers import resume
from loaderproof._checkers.delivery import Tolerance, stated_tolerance
from loaderproof._checkers.resume import Resumption, each_sample_once, same_steps
from loaderproof._scenarios.resume import Cut
from loaderproof._suite.cases import assume, expect
from loaderproof._suite.resume_driver import ResumeDriver, Stage


def resumed(driver: ResumeDriver, cut: Cut, stages: Sequence[Stage] = (), repeat: int = 0) -> Resumption:
    resumption, last = driver.resume(cut, stages, repeat)
    if last.history.breakdown:
        raise driver.broken(resumption.how, last.history.breakdown)
    return resumption


def refuses(driver: ResumeDriver, cut: Cut, stages: Sequence[Stage]) -> bool:
    if not resume.refused(driver.resume(cut, stages)[1].history):
        return False
    fitting = driver.resume(cut)[1].history
    assume(not fitting.breakdown, "the loader fails on a state that fits, too, so its refusal shows nothing")
    return True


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
