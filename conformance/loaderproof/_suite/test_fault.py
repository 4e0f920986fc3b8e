"""FAULT: real exceptions, deaths, stalls and signals."""

import signal
from dataclasses import replace

from loaderproof._checkers import faults, leaks
from loaderproof._contract import Unsupported
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.controller.observer import observing
from loaderproof._history.events import Caught, Fired
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.faults import Anonymous, FalseStart, Faulty, RankDeath, Troubled
from loaderproof._scenarios.moments import MOMENTS, Ambushed, Closing, Leaving
from loaderproof._suite.cases import assume, expect, requirement
from loaderproof._suite.comparing import assume_delivered, assume_it_works
from loaderproof._suite.staging import (
    aftermath,
    arrive,
    assume_fired,
    close_and_count,
    need_processes,
    need_start_method,
    outcome,
)

_DEATHS = {
    "kill": "was killed",
    "exit-0": "exited with code 0",
    "exit-1": "exited with code 1",
    "system-exit": "called sys.exit",
}
_ODDITIES = {
    "unpicklable": "a sample could not be pickled",
    "unloadable": "a sample could not be unpickled",
    "unpicklable-error": "a transform raised an exception that cannot be pickled",
    "local-error": "a transform raised an exception of a local class",
}


@requirement(
    "FAULT-01",
    [
        Faulty(workers=0),
        Faulty(workers=1, at=0),
        Faulty(workers=3, at=23),
        Faulty(batch_size=4, epochs=3),
        Faulty(feature="dispatch"),
        Faulty(fault="long-error"),
        Faulty(fault="index-error", workers=0),
        *(Faulty(fault=fault) for fault in ("index-error", "eof-error", "timeout-error")),
        *(Faulty(fault=fault) for fault in ("broken-pipe", "queue-empty")),
        Faulty(size=200, workers=8, at=199),
    ],
    quick=[Faulty(), Faulty(fault="awkward-error")],
)
def test_an_exception_is_handed_on(harness: Harness, scenario: Faulty) -> None:
    history = harness.attempt(scenario)
    assume_fired(history)
    expect(faults.handed_on(history))
    assume_it_works(harness, scenario)


@requirement(
    "FAULT-02",
    [
        Faulty(fault="stop-iteration", at=5, workers=0),
        Faulty(fault="stop-iteration", at=5, workers=0, batch_size=4),
        Faulty(fault="stop-iteration", at=0, workers=3, batch_size=4, epochs=2),
    ],
    quick=[Faulty(fault="stop-iteration", at=5)],
)
def test_stop_iteration_is_not_the_end(harness: Harness, scenario: Faulty) -> None:
    history = harness.attempt(scenario)
    assume_fired(history)
    # Skipping the one sample is a matter for FAULT-01.
    expect(faults.noticed(history, "a transform raised StopIteration", excused=scenario.at))
    assume_it_works(harness, scenario)


@requirement(
    "FAULT-03",
    [
        Faulty(fault="exit-0", at=0),
        Faulty(fault="exit-1", workers=3, at=23, epochs=3),
        Faulty(fault="system-exit", workers=1, batch_size=4),
        Faulty(fault="kill", feature="dispatch"),
        Faulty(fault="kill", size=200, workers=8, at=199),
    ],
    quick=[Faulty(fault="kill")],
)
def test_a_death_at_work_is_noticed(harness: Harness, scenario: Faulty) -> None:
    need_processes(harness, scenario)
    history = harness.attempt(scenario)
    assume_fired(history)
    who = "the dispatcher" if scenario.feature else "a worker"
    expect(faults.noticed(history, f"{who} {_DEATHS[scenario.fault]}"))
    assume_it_works(harness, scenario)


@requirement("FAULT-03", [Ambushed(ambush="kill", kilobytes=1024), Ambushed(ambush="kill", moment="end")])
def test_a_death_at_rest_is_noticed(harness: Harness, scenario: Ambushed) -> None:
    """The worker may be halfway through a message, or hold a lock."""
    need_processes(harness, scenario)
    with observing(harness, scenario) as run:
        arrive(run)
        if not (workers := run.transforming()):
            raise Unsupported(f"the loader has no worker process {MOMENTS[scenario.moment]}")
        workers[-1].kill()
        run.release()
        history = run.job.history()
    expect(faults.noticed(history, f"a resting worker was killed {MOMENTS[scenario.moment]}"))
    assume_it_works(harness, scenario)


@requirement(
    "FAULT-04",
    [Faulty(fault="unloadable", at=23), Faulty(fault="unpicklable-error"), Faulty(fault="local-error")],
    quick=[Faulty(fault="unpicklable")],
)
def test_what_cannot_be_pickled_is_not_lost(harness: Harness, scenario: Faulty) -> None:
    history = harness.attempt(scenario)
    assume_fired(history)
    expect(faults.noticed(history, _ODDITIES[scenario.fault]))
    assume_it_works(harness, scenario)


@requirement(
    "FAULT-05",
    [FalseStart(start_method="spawn", workers=1)],
    # torch's DataLoader fails only the second, so without it a quick run would pass those that inherit that.
    quick=[
        FalseStart(start_method="fork", victim=1),
        FalseStart(start_method="spawn", workers=1, kilobytes=1024),
    ],
)
def test_a_false_start_is_noticed(harness: Harness, scenario: FalseStart) -> None:
    need_processes(harness, scenario)
    if scenario.start_method == "fork":
        need_start_method(harness, scenario)
    history = harness.attempt(scenario)
    assume_fired(history)
    expect(faults.noticed(history, "a worker failed to start"))
    assume_it_works(harness, scenario)


@requirement("FAULT-05", [Anonymous(start_method="spawn", workers=1, transform_kind="lambda")])
def test_a_lambda_runs_or_is_refused(harness: Harness, scenario: Anonymous) -> None:
    expect(faults.ran_or_refused(harness.attempt(scenario)))
    assume_it_works(harness, scenario)


@requirement(
    "FAULT-06",
    [
        Faulty(ranks=2, at=0, lingers=True),
        Faulty(ranks=3, workers=0, at=23, epochs=2, lingers=True),
        Faulty(ranks=2, workers=1, batch_size=4, at=13),
        RankDeath(ranks=3, workers=0, dies=0),
        RankDeath(ranks=2, dies=1),
        Faulty(size=96, ranks=8, nodes=2, workers=0, at=47),
    ],
    quick=[Faulty(ranks=2, workers=0)],
)
def test_other_ranks_are_not_misled(harness: Harness, scenario: Troubled) -> None:
    history = harness.attempt(scenario)
    assume_fired(history)
    job = {name: getattr(scenario, name) for name in ("size", "ranks", "workers", "batch_size", "epochs")}
    what = "was killed" if isinstance(scenario, RankDeath) else "met an exception"
    expect(faults.others_not_misled(history, undisturbed := harness.run(Scenario(**job)), what))
    assume_delivered(undisturbed)


@requirement(
    "FAULT-07",
    [Leaving(kilobytes=1024), Leaving(moment="waiting", workers=1, ranks=2, closes=True)],
    quick=[Leaving(moment="waiting")],
)
def test_ctrl_c_ends_the_job(harness: Harness, scenario: Leaving) -> None:
    with observing(harness, scenario) as run:
        arrive(run)
        run.signal(signal.SIGINT, group=True)
        history = aftermath(run)
    expect(leaks.interrupted(history, f"after Ctrl-C {MOMENTS[scenario.moment]}"))


@requirement("FAULT-08", quick=[Closing(moment="timed-out", timeout=0.5, rounds=1)])
def test_a_timeout_ends_a_stall(harness: Harness, scenario: Closing) -> None:
    # On a slow host a short timeout rightly ends the wait for a worker that is only starting.
    for timeout in (scenario.timeout, 2.0, 8.0):
        with observing(harness, replace(scenario, timeout=timeout)) as run:
            paused = run.paused()
            early = [type(event) for event in run.job.events if isinstance(event, Fired | Caught)]
            if early[:1] == [Caught]:
                continue
            if paused:
                close_and_count(run, last=False)
            history = outcome(run)
        assume_fired(history)
        expect(faults.raised(history, f"a worker stalled for longer than the timeout of {timeout:g} s"))
        expect(leaks.none_left(history, "after a timeout and a close"))
        return
    assume(False, "the loader raised before any worker stalled")
