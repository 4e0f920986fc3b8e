"""Steps that the tests of faults and of resources share."""

import signal
from typing import Any

from loaderproof._checkers.leaks import accumulating
from loaderproof._contract import Unsupported
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.controller.job import describe_exception
from loaderproof._harness.controller.observer import Observer
from loaderproof._history import History
from loaderproof._history.events import Caught, Fired
from loaderproof._history.resources import Snapshot, Survivors
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.moments import FAULT_OF_MOMENT, MOMENTS, Closing, Halted
from loaderproof._suite.cases import assume
from loaderproof._suite.comparing import assume_delivered

# A loader may give each worker in turn this long to leave before it ends it by force.
_GRACE_SECONDS = 5.0


def need_processes(harness: Harness, scenario: Scenario) -> None:
    if harness.promises(scenario).worker_kind != "process":
        raise Unsupported("the loader's workers are threads, and this case is about worker processes")


def need_start_method(harness: Harness, scenario: Scenario) -> None:
    if harness.promises(scenario).remote_workers:
        raise Unsupported("a cluster starts the loader's workers, and this case is about a start method")


def assume_fired(history: History[Any]) -> None:
    assume(history.of(Fired), f"the fault never fired: {_obstacle(history)}")


def arrive(run: Observer[Any]) -> None:
    """Wait until the loader stands at the scenario's moment, with its queues full."""
    scenario: Halted = run.job.scenario
    came = run.job.wait(lambda: run.job.of(Fired)) if scenario.moment == "waiting" else run.paused()
    if not came:
        obstacle = _obstacle(run.job.history())
        assume(False, f"the loader could not be halted {MOMENTS[scenario.moment]}: {obstacle}")
    if scenario.moment in FAULT_OF_MOMENT:
        assume_fired(run.history())
    if scenario.moment in ("middle", "end"):
        assume_delivered(run.history())
    run.settle()
    run.look()  # to learn which shared memory is the run's


def close_and_count(run: Observer[Closing], last: bool) -> bool:
    """Let the ranks close their loaders, record what they still hold, and say whether to go on."""
    scenario = run.job.scenario
    if scenario.moment == "waiting":
        run.signal(signal.SIGINT)
    else:
        run.release()
    if not run.paused(scenario.patience + _GRACE_SECONDS * scenario.workers) or not run.await_departure():
        return False
    run.settle(looks=1)
    if last:  # a thread that was told to stop may need a while
        run.eventually(lambda: not accumulating([*run.job.of(Snapshot), run.look()]))
    run.record(run.look())
    run.release()
    return True


def outcome(run: Observer[Any]) -> History[Any]:
    """The history of a run that is over, or that is paused for good beside processes that will not go."""
    return run.history() if run.job.of(Survivors) else run.job.history()


def aftermath(run: Observer[Any]) -> History[Any]:
    """Wait for the ranks to exit, and record what they leave."""
    if run.job.wait(run.job.over) and run.await_departure():
        run.await_unlinking()
    return run.job.history()


def _obstacle(history: History[Any]) -> str:
    if history.breakdown:
        return history.breakdown.message
    if caught := history.of(Caught):
        return describe_exception(caught[0], history.scenario.ranks).message
    return "no worker came to it"
