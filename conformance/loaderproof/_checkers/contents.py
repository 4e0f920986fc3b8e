"""What a batch holds when it arrives, and later."""

from loaderproof._checkers.finding import Finding, Findings, where
from loaderproof._history import History
from loaderproof._scenarios.core import Held, Holding, Payloads, PayloadSeen
from loaderproof_reports._text import listing


def unchanged_while_held(history: History[Holding]) -> Findings:
    for event in history.of(Held):
        if changed := event.changed:
            held = f"{len(changed)} of {event.batches} held {history.scenario.hold}"
            message = f"{held} had changed {event.when}, first that of {listing(changed[0])}"
            yield Finding(f"{message} {where(history.scenario)}", {"changed": changed})


def faithful_payloads(history: History[Payloads]) -> Findings:
    for event in history.of(PayloadSeen):
        for path, made in event.made.items():
            if (came := event.came.get(path, "nothing")) != made:
                message = f"{path} of sample {event.id} was made as {made}, but came as {came}"
                yield Finding(f"{message} {where(history.scenario)}")
