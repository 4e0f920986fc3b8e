"""What real training scripts do around their loop: they fork, use threads, are interrupted and just end."""

import signal
from dataclasses import replace

from loaderproof._checkers import contents, delivery, faults, leaks, randomness, streams
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.controller.observer import observing
from loaderproof._history.events import EpochEnded, EpochStarted, Fired
from loaderproof._scenarios.consumer import Alone, HandingOver, Interrupting, OnThreads
from loaderproof._scenarios.core import SECOND_SOURCE
from loaderproof._scenarios.moments import MOMENTS, Interrupted, Leaving
from loaderproof._suite.cases import assume, expect, requirement
from loaderproof._suite.comparing import assume_it_works
from loaderproof._suite.staging import arrive, assume_fired


@requirement(
    "CORE-10",
    [
        HandingOver(workers=2, batch_size=4, feature="collate", by="fork"),
        HandingOver(workers=2, batch_size=4, feature="collate", by="pipe"),
    ],
    quick=[HandingOver(workers=2, by="fork")],
)
def test_batches_held_by_a_child_process(harness: Harness, scenario: HandingOver) -> None:
    history = harness.run(scenario)
    expect(contents.unchanged_while_held(history))
    assume(streams.holds(delivery.whole_epochs(history)), "too few batches followed to reuse any memory")


@requirement("SEED-14", quick=[OnThreads(shuffle=True)])
def test_two_loaders_on_two_threads(harness: Harness, scenario: OnThreads) -> None:
    in_turn = harness.run(replace(scenario, at_once=False))
    assume(
        streams.holds(delivery.whole_epochs(in_turn)), "even one after the other, the epochs are not whole"
    )
    history = harness.run(scenario)
    expect(delivery.whole_epochs(history))
    expect(delivery.whole_epochs(history, loader="second", expected=[each["id"] for each in SECOND_SOURCE]))
    untouched = streams.holds(randomness.untouched_generators(in_turn))
    assume(untouched, "the loader changes the caller's generators even on one thread at a time")
    expect(randomness.untouched_generators(history))


@requirement("FAULT-09", [Interrupting(workers=2)], quick=[Interrupting(shuffle=True)])
def test_the_loader_outlives_ctrl_c(harness: Harness, scenario: Interrupting) -> None:
    calm = harness.run(replace(scenario, stall=None))
    assume(streams.holds(delivery.whole_epochs(calm)), "even with no interruption, the epochs are not whole")
    with observing(harness, scenario) as run:
        if run.job.wait(lambda: run.job.of(Fired) and run.job.of(EpochStarted)):
            run.settle()
            run.signal(signal.SIGINT, group=True)
        history = run.job.history()
    assume_fired(history)
    assume(history.of(Interrupted), "the consumer never got its KeyboardInterrupt")
    expect(faults.survived(history, "after Ctrl-C inside next"))
    for finding in delivery.whole_epochs(history, since=1):
        expect([replace(finding, message=f"after Ctrl-C inside next, {finding.message}")])
    # What a loader does to the generators anyway is the subject of SEED-10.
    if streams.holds(randomness.untouched_generators(calm)):
        expect(randomness.untouched_generators(history))


@requirement("FAULT-10", quick=[Alone(shuffle=True, seed=None)])
def test_ctrl_c_reaches_a_rank_that_reads_alone(harness: Harness, scenario: Alone) -> None:
    """A loader that needs no other rank passes, and so does one that says that it cannot go on."""
    assume_it_works(harness, scenario)
    with observing(harness, scenario) as run:
        job = run.job
        assume(job.wait(lambda: job.of(EpochStarted)), "the loader could not be built on every rank")
        run.settle()
        run.signal(signal.SIGINT)
        if not job.wait(lambda: job.of(Interrupted) or job.of(EpochEnded)):
            expect(faults.released_by_ctrl_c(job.history()))


@requirement("RES-08", [Leaving(moment="end")], quick=[Leaving()])
def test_an_unclosed_loader_exits_quietly(harness: Harness, scenario: Leaving) -> None:
    assume_it_works(harness, scenario)
    with observing(harness, scenario) as run:
        arrive(run)
        output = run.job.run_spec.output
        earlier = output.stat().st_size
        run.release()
        assume(run.job.wait(run.job.over), "the interpreter did not exit")
        printed = output.read_bytes()[earlier:].decode(errors="replace")
    expect(leaks.no_traceback(printed, scenario, f"when the script ended {MOMENTS[scenario.moment]}"))
