"""CKPT: resumes in training loops that count their own epochs, peek at a batch, or keep one rank's state."""

from dataclasses import asdict, replace
from pathlib import Path

from loaderproof._checkers import delivery
from loaderproof._checkers.resume import committed, each_sample_once, refused
from loaderproof._contract import Unsupported
from loaderproof._harness.controller.harness import Harness
from loaderproof._history.events import Raised
from loaderproof._scenarios.consumer import Peeking
from loaderproof._scenarios.resume import Cut, Resume
from loaderproof._suite.cases import expect, requirement
from loaderproof._suite.resume_driver import JobResult, ResumeDriver, Stage
from loaderproof._suite.resuming import assume_fitting_resume, expect_exact, own_tolerance, resumed

_AHEAD = 4


class _CountingLoop(ResumeDriver):
    """It resumes at epoch `step // len(loader)`, whatever the loader would yield first."""

    def first_epoch(self, cut: Cut) -> int:
        return cut.epoch + (cut.at in ("last", "end"))


class _OneStateForAll(ResumeDriver):
    """Hands back what torch.distributed.checkpoint does for a key that every rank saves."""

    def _states(self, run: JobResult, cut: Cut) -> tuple[Path, ...]:
        files = super()._states(run, cut)
        return files[:1] * len(files)


@requirement(
    "CKPT-10",
    [Resume(size=24, ranks=2, batch_size=4, shuffle=True, feature="set_epoch")],
    quick=[Resume(workers=2, batch_size=4, shuffle=True, feature="set_epoch")],
)
def test_a_loop_that_counts_its_own_epochs(harness: Harness, scenario: Resume) -> None:
    """The cut in mid-epoch fails a `set_epoch` that merely forgets the state."""
    driver = _CountingLoop(harness, scenario)
    for cut in (Cut(1, 1), Cut(0, "last"), Cut(0, "end")):
        expect_exact(driver, cut, range(cut.epoch, scenario.epochs))


@requirement(
    "CKPT-11",
    [Resume(workers=2, batch_size=4, shuffle=True, epochs=2, feature="peek+set_epoch")],
    quick=[Resume(batch_size=4, shuffle=True, epochs=2, feature="peek")],
)
def test_a_peek_after_a_resume(harness: Harness, scenario: Resume) -> None:
    driver, cut = ResumeDriver(harness, scenario), Cut(1, 2)
    due, tolerance = scenario.expected_ids, own_tolerance(driver)
    assume_fitting_resume(driver, cut)
    resumption, job = driver.resume(cut, [Stage(Peeking(**asdict(scenario)))])
    resumption, history = replace(resumption, how=f"{resumption.how} and then peeked at"), job.history
    loop = [epoch for epoch in history.epochs if epoch.loader == "main"]
    if history.breakdown:
        refused = loop and not loop[0].steps and any(e.type != "Misdelivery" for e in history.of(Raised))
        if not refused:
            raise driver.broken(resumption.how, history.breakdown)
    elif not delivery.warned(history, driver.resume(cut)[1].history):
        # The loop may get the peeked batch again, or go on after it.
        again = replace(resumption, attempts=[resumption.attempts[0], loop])
        if any(each_sample_once(resumption, [cut.epoch], due, tolerance)):
            expect(each_sample_once(again, [cut.epoch], due, tolerance))


@requirement(
    "CKPT-12",
    [Resume(size=48, ranks=2, batch_size=4, shuffle=True, epochs=1, feature="evaluation")],
    quick=[Resume(size=48, ranks=2, batch_size=4, shuffle=True, epochs=1)],
)
def test_every_rank_loads_the_state_of_rank_zero(harness: Harness, scenario: Resume) -> None:
    if scenario.feature == "evaluation" and harness.promises(scenario).collective_state:
        raise Unsupported("the ranks take the state together, so none is ahead of rank 0")
    plain, driver, cut = ResumeDriver(harness, scenario), _OneStateForAll(harness, scenario), Cut(0, 2)
    assume_fitting_resume(plain, cut)
    resumption, job = driver.resume(cut)
    if refused(job.history) or delivery.warned(job.history, plain.resume(cut)[1].history):
        return
    resumption = resumed(driver, cut)
    how = f"with rank 0's state on every rank, {resumption.how}"
    before, after = resumption.attempts
    if scenario.feature == "evaluation":  # where no collective keeps the ranks at one step
        ahead = committed(plain.saved().epochs, cut.epoch, _AHEAD)
        before = [*(each for each in before if not each.rank), *(each for each in ahead if each.rank)]
        how += f" while rank 1 was at step {_AHEAD}"
    resumption = replace(resumption, attempts=[before, after], how=how)
    expect(each_sample_once(resumption, [cut.epoch], scenario.expected_ids, own_tolerance(plain)))
