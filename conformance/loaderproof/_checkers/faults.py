"""Did the consumer learn of a fault, and of what it was?"""

import re
from typing import Any

from loaderproof._checkers.counts import repeats_in
from loaderproof._checkers.finding import Finding, Findings, where
from loaderproof._history import History
from loaderproof._history.epochs import ProbedEpoch
from loaderproof._history.events import Caught, Fired
from loaderproof._probes.faults import ERRORS, complaint, decode_sample
from loaderproof._scenarios.faults import Faulty
from loaderproof_reports._text import count

_NAMES_THE_CAUSE = re.compile(r"lambda|pickl|seriali[sz]", re.IGNORECASE)
# One message cannot construct these, so a loader in another process may only be able to name them.
_NAME_SUFFICES = {"awkward-error"}


def survived(history: History[Any], when: str) -> Findings:
    """The consumer was neither hung, nor killed, nor handed something that is no batch."""
    if breakdown := history.breakdown:
        place = where(history.scenario, breakdown.epoch)
        yield Finding(f"{when}, {breakdown.message} {place}", breakdown.evidence)
    for caught in history.of(Caught):
        if caught.type == "Misdelivery":
            yield Finding(f"{when}, {caught.message} {where(history.scenario, caught.epoch)}")


def released_by_ctrl_c(history: History[Any]) -> Findings:
    if history.breakdown and history.breakdown.kind == "hung":
        message = "rank 0 began an epoch alone, and Ctrl-C did not end its wait for the other ranks"
        yield Finding(f"{message} {where(history.scenario)}", history.breakdown.evidence)


def noticed(history: History[Any], cause: str, excused: int | None = None) -> Findings:
    """One rank's loader raised or delivered everything, but for an `excused` sample."""
    yield from survived(history, f"after {cause}")
    size = history.scenario.size
    for epoch in history.epochs:
        missing = sorted(set(range(size)) - set(epoch.ids))
        if epoch.ended and missing not in ([], [excused]):
            yield Finding(
                f"after {cause}, the epoch ended with no error and {size - len(missing)} of "
                f"{count(size, 'sample')} {where(history.scenario, epoch.number)}",
                {"missing": missing},
            )
        # An error excuses what never came, and nothing that came wrong before it.
        elif repeats_in(epoch.keys) or not all(sample.intact for sample in epoch.samples):
            wrong = "repeated" if repeats_in(epoch.keys) else "changed"
            message = f"after {cause}, samples were {wrong} {where(history.scenario, epoch.number)}"
            yield Finding(message, {"order": epoch.ids})


def raised(history: History[Any], cause: str) -> Findings:
    yield from noticed(history, cause)
    if not history.of(Caught):
        yield Finding(f"the loader raised nothing after {cause} {where(history.scenario)}")


def handed_on(history: History[Faulty]) -> Findings:
    scenario = history.scenario
    name = type(ERRORS[scenario.fault]("")).__name__
    yield from raised(history, f"a transform raised {name}")
    for caught in history.of(Caught):
        text = caught.traceback
        kept = {
            "type": name in (text if scenario.fault in _NAME_SUFFICES else caught.types),
            "message": complaint(scenario.at) in text,
            "traceback": decode_sample.__name__ in text,
        }
        if lost := [part for part, present in kept.items() if not present]:
            yield Finding(
                f"a transform raised {name}, but the consumer got {caught.type} without its "
                f"{' or '.join(lost)} {where(scenario, caught.epoch)}",
                {"traceback": text[-8000:]},
            )


def ran_or_refused(history: History[Any]) -> Findings:
    yield from noticed(history, "it was given a lambda")
    for caught in history.of(Caught):
        # Frames are indented, and one that merely lies in pickle.py explains nothing.
        messages = [line for line in caught.traceback.splitlines() if not line.startswith("  ")]
        if not any(map(_NAMES_THE_CAUSE.search, messages)):
            yield Finding(
                f"given a lambda, the loader raised {caught.type}, which mentions neither the lambda "
                f"nor pickling {where(history.scenario)}",
                {"traceback": caught.traceback[-8000:]},
            )


def others_not_misled(history: History[Any], undisturbed: History[Any], what: str) -> Findings:
    """Each other rank raised, or had as many samples as it has when nothing fails."""
    victim = history.of(Fired)[0].rank
    cause = f"rank {victim} {what}"
    # The victim's death is the fault itself, and another rank that dies of it is at least not misled.
    if history.breakdown is None or history.breakdown.kind != "died":
        yield from survived(history, f"after {cause}")
    shards = {(epoch.rank, epoch.number): len(epoch.ids) for epoch in undisturbed.epochs}
    for epoch in history.epochs:
        shard = shards[epoch.rank, epoch.number]
        if epoch.rank != victim and epoch.ended and len(epoch.ids) < shard:
            yield _cut_short(history, epoch, shard, cause)


def _cut_short(history: History[Any], epoch: ProbedEpoch, shard: int, cause: str) -> Finding:
    return Finding(
        f"{cause}, and rank {epoch.rank} took it for the end of the epoch after {len(epoch.ids)} of its "
        f"{count(shard, 'sample')} {where(history.scenario, epoch.number)}",
        {"delivered": epoch.ids},
    )
