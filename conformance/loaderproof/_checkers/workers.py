"""Who did the work, how far ahead, and when it was handed over."""

from collections.abc import Sequence

from loaderproof._checkers.finding import Finding, Findings, where
from loaderproof._history import History
from loaderproof._history.events import (
    Started,
)
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.mp import HeldBack, SlowLaterItem, Stalled
from loaderproof_reports._text import count, were


def workers_ran(history: History[Scenario]) -> bool:
    """Whether anything but the consumer transformed a sample, if workers were to."""
    stamps = [sample.worker != epoch.consumer for epoch in history.epochs for sample in epoch.samples]
    return not history.scenario.workers or not stamps or any(stamps)


def started_anew(history: History[Scenario]) -> bool:
    """Whether the workers are new interpreters, as under spawn and forkserver, rather than forks."""
    origins = {sample.origin for epoch in history.epochs for sample in epoch.samples}
    return not origins & {event.origin for event in history.of(Started)}


def work_in_the_workers(history: History[Scenario]) -> Findings:
    asked, threads = history.scenario.workers, history.promises.worker_kind == "thread"
    for epoch in history.epochs:
        consumer = epoch.consumer if threads else epoch.consumer[0]
        workers = [sample.worker if threads else sample.pid for sample in epoch.samples]
        premise = f"{count(asked, 'worker')} {'was' if asked == 1 else 'were'} asked for, but"
        if consumer in workers:
            yield Finding(f"{premise} the consumer's own {history.promises.worker_kind} transformed samples")
        elif (working := len(set(workers))) < asked:
            yield Finding(f"{premise} {count(working, history.promises.worker_kind)} did the work")
        # A pool's threads may take turns, with no more at work than were asked for.
        elif not threads and (working := _most_at_once(workers)) > asked:
            yield Finding(f"{premise} {count(working, 'process')} did the work")


def _most_at_once(workers: Sequence[object]) -> int:
    """A loader may replace its workers as it goes; those that never overlap count once."""
    return max((len({*workers[: cut + 1]} & {*workers[cut:]}) for cut in range(len(workers))), default=0)


def bounded_read_ahead(history: History[Scenario]) -> Findings:
    """Where no bound is stated, half of a large epoch stands for "unbounded"."""
    scenario, stated = history.scenario, history.promises.read_ahead
    for event in history.of(Stalled):
        ahead = event.transformed - event.delivered
        message = f"while the consumer stalled after {count(event.delivered, 'sample')}, {ahead:,} more"
        if ahead > scenario.size // 2:
            yield Finding(f"{message} of {scenario.size:,} were read {where(scenario)}")
        elif stated is not None and ahead > stated:
            yield Finding(f"{message} were read, but the loader states at most {stated:,} {where(scenario)}")


def prompt_handover(history: History[SlowLaterItem]) -> Findings:
    for event in history.of(HeldBack):
        if event.ids:
            message = f"{were(event.ids)} held back until the slow sample {history.scenario.held} was done"
            yield Finding(f"{message} {where(history.scenario)}", {"held_back": event.ids})
