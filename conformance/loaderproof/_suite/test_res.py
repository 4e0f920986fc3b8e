"""RES: processes, threads, descriptors, memory and processor time."""

import signal
from dataclasses import replace
from typing import Any

from loaderproof._checkers import faults, leaks
from loaderproof._harness.controller.harness import BrokeDown, Harness
from loaderproof._harness.controller.observer import observing
from loaderproof._history import History
from loaderproof._history.events import (
    Phase,
)
from loaderproof._history.resources import Snapshot
from loaderproof._remote.rank import CLOSING
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.moments import (
    MOMENTS,
    Closing,
    Halted,
    Leaving,
)
from loaderproof._scenarios.resources import Hoarding, LongEpoch, ManyEpochs
from loaderproof._suite.cases import assume, expect, requirement
from loaderproof._suite.comparing import assume_delivered, assume_it_delivers
from loaderproof._suite.staging import aftermath, arrive, close_and_count, need_processes, outcome

# Work that was under way may last into the first of them.
_LOAD_WINDOWS = (0.5, 1.0, 1.0, 1.0, 1.0, 1.0)


@requirement(
    "RES-01",
    [
        Closing(moment="built"),
        Closing(moment="begun"),
        Closing(workers=0),
        Closing(moment="end", size=23, workers=3, kilobytes=256),
        Closing(moment="failed"),
        Closing(moment="bereaved", rounds=1),
        Closing(moment="waiting", rounds=1),
        Closing(feature="dispatch"),
        Closing(ranks=2, workers=1),
        Closing(moment="end", size=23, ranks=2, rounds=1),
        Closing(workers=8, rounds=1),
    ],
    quick=[Closing(kilobytes=1024)],
)
def test_closing_leaves_nothing(harness: Harness, scenario: Closing) -> None:
    if scenario.moment == "bereaved":
        need_processes(harness, scenario)
    with observing(harness, scenario) as run:
        for number in range(1, scenario.rounds + 1):
            arrive(run)
            if not close_and_count(run, last=number == scenario.rounds):
                break
        history = outcome(run)
    assume(
        any(phase.where == CLOSING.where for phase in history.of(Phase)),
        "the consumer could not be interrupted, so it never came to close",
    )
    moment = MOMENTS[scenario.moment]
    expect(faults.survived(history, moment))
    expect(leaks.none_left(history, f"after a close {moment}"))
    expect(leaks.nothing_accumulates(history, f"after a close {moment}"))
    if scenario.moment in ("built", "begun"):
        assume_it_delivers(harness, Scenario(workers=scenario.workers))


@requirement(
    "RES-02",
    [
        Leaving(signal="SIGTERM", workers=3),
        Leaving(signal="SIGKILL", moment="waiting"),
        Leaving(signal="SIGKILL", feature="dispatch"),
        Leaving(signal="SIGKILL", workers=1, start_method="forkserver"),
    ],
    quick=[Leaving(signal="SIGKILL", kilobytes=1024)],
)
def test_no_orphan_outlives_the_owner(harness: Harness, scenario: Leaving) -> None:
    with observing(harness, scenario) as run:
        arrive(run)
        threads = run.job.promises.worker_kind == "thread"
        assume(threads or run.workers(), "no worker was alive to be orphaned")
        run.signal(signal.Signals[str(scenario.signal)])
        assume(run.job.wait(run.job.over), f"the process outlived {scenario.signal}")
        run.await_departure()
        history = run.history()
    expect(leaks.none_left(history, f"after the owner got {scenario.signal} {MOMENTS[scenario.moment]}"))


@requirement(
    "RES-03",
    [Leaving(moment="end"), Leaving(moment="failed"), Leaving(workers=0), Leaving(workers=1, ranks=2)],
    quick=[Leaving(kilobytes=1024)],
)
def test_the_interpreter_exits_unclosed(harness: Harness, scenario: Leaving) -> None:
    with observing(harness, scenario) as run:
        arrive(run)
        run.release()
        history = aftermath(run)
    expect(leaks.exited(history, f"when the script ended {MOMENTS[scenario.moment]}"))


@requirement("RES-04", [Hoarding(kilobytes=100)], quick=[Hoarding()])
def test_batches_can_be_kept(harness: Harness, scenario: Hoarding) -> None:
    cause = f"the consumer kept its batches under a limit of {scenario.descriptors} descriptors"
    expect(faults.noticed(harness.attempt(scenario), cause))


@requirement("RES-05", [ManyEpochs(workers=0), ManyEpochs(abandon=5)], quick=[ManyEpochs()])
def test_memory_levels_off(harness: Harness, scenario: ManyEpochs) -> None:
    # An allocator or a pool, such as Ray's object store, may take 20 epochs to fill. A leak goes on.
    if any(leaks.levels_off(_with_snapshots(harness, scenario, repeat=0))):
        longer = replace(scenario, epochs=scenario.warm_up + 3 * scenario.pauses)
        expect(leaks.levels_off(_with_snapshots(harness, longer, repeat=1)))


@requirement(
    "RES-06", [Halted(moment="waiting"), Halted(moment="waiting", workers=1, ranks=2)], quick=[Halted()]
)
def test_waiting_costs_nothing(harness: Harness, scenario: Halted) -> None:
    with observing(harness, scenario) as run:
        arrive(run)
        if run.job.promises.worker_kind == "process" and run.job.scenario.start_method != "fork":
            run.eventually(lambda: len(run.transforming()) >= scenario.workers)  # an import is no idling
        for seconds in _LOAD_WINDOWS:
            if run.measure_load(seconds) < leaks.IDLE_CORES:
                break
        history = run.history()
    sleeper = "a transform" if scenario.moment == "waiting" else "the consumer"
    expect(leaks.rests(history, f"while {sleeper} slept"))


@requirement("RES-07", quick=[LongEpoch()])
def test_workers_do_not_copy_the_data(harness: Harness, scenario: LongEpoch) -> None:
    need_processes(harness, scenario)
    if any(leaks.workers_stay_flat(_with_snapshots(harness, scenario, repeat=0))):
        expect(leaks.workers_stay_flat(_with_snapshots(harness, scenario, repeat=1)))


def _with_snapshots(harness: Harness, scenario: ManyEpochs | LongEpoch, repeat: int) -> History[Any]:
    """A run with a resource snapshot at each of its pauses."""
    with observing(harness, scenario, repeat) as run:
        while run.paused():
            run.record(run.look())
            run.release()
        history = run.job.history()
    if history.breakdown:
        raise BrokeDown(scenario, history.breakdown)
    assume(len(history.of(Snapshot)) == scenario.pauses, "the epoch ended before memory could be measured")
    if isinstance(scenario, ManyEpochs):
        assume_delivered(history)
    return history
