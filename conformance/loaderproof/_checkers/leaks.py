"""Did the loader end when it should, and give back what it held?"""

import signal
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from loaderproof._checkers.finding import Finding, Findings, where
from loaderproof._history import History
from loaderproof._history.events import Exited, Raised
from loaderproof._history.resources import Load, SegmentsLeft, Snapshot, Survivors
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.moments import Interrupted, ScriptEnded
from loaderproof_reports._text import count, ending, listing

MIB = 2**20
# A poll every few milliseconds stays below this, and a loop that spins on a crowded host above it.
IDLE_CORES = 0.05
# One sample of 512 KiB kept from each epoch is more.
_GROWTH_PER_EPOCH = 0.375 * MIB
# Over 8,000 samples, whose Python objects take twice as much.
_GROWTH_WITHIN_EPOCH = 1 * MIB


def none_left(history: History[Any], when: str) -> Findings:
    place = where(history.scenario)
    for alive in history.of(Survivors):
        evidence = {"stacks": alive.stacks, "pids": alive.pids}
        yield Finding(f"{count(len(alive.pids), 'process')} lived on {when} {place}", evidence)
    for event in history.of(SegmentsLeft):
        if named := event.named:
            yield Finding(f"shared memory was left {when}: {listing(named, 2)} {place}", {"named": named})


def holdings(snapshot: Snapshot) -> dict[str, int]:
    ranks = [process for process in snapshot.processes if process["role"] == "rank"]
    return {
        "thread": sum(process["threads"] for process in ranks),
        "descriptor": sum(process["descriptors"] for process in ranks),
        "shared memory segment": snapshot.segments,
    }


def accumulating(snapshots: Sequence[Snapshot]) -> dict[str, list[int]]:
    """What grew with every loader. What a library starts once, on first use, is no leak."""
    counts = [holdings(snapshot) for snapshot in snapshots]
    series = {noun: [each[noun] for each in counts] for noun in counts[0]} if len(counts) > 2 else {}
    return {noun: values for noun, values in series.items() if _least_rise(values) > 0}


def nothing_accumulates(history: History[Any], when: str) -> Findings:
    for noun, values in accumulating(history.of(Snapshot)).items():
        left = count(int(_least_rise(values)), noun)
        ranks = history.scenario.ranks
        who = "each loader" if ranks == 1 else f"each set of loaders on {ranks} ranks"
        message = f"{who} left {left} behind {when} {where(history.scenario)}"
        yield Finding(message, {"after_each_loader": values})


def exited(history: History[Any], when: str, codes: Sequence[int] = (0,)) -> Findings:
    scenario = history.scenario
    if history.breakdown and history.breakdown.kind == "hung":
        yield Finding(f"the process did not exit {when} {where(scenario)}", history.breakdown.evidence)
    # gloo's threads may abort an interpreter that exits, whatever the loader does.
    for event in history.of(Exited) if scenario.ranks == 1 else ():
        if (code := event.code) not in codes:
            evidence = history.breakdown.evidence if history.breakdown else {}
            yield Finding(f"the process {ending(code)} {when} {where(scenario)}", evidence)
    yield from none_left(history, when)


def no_traceback(printed: str, scenario: Scenario, when: str) -> Findings:
    if (start := printed.find("Traceback (most recent call last)")) >= 0:
        text = printed[start:].strip()
        error = next((line for line in text.splitlines()[1:] if not line.startswith(" ")), "")
        message = f"a traceback was printed {when}: {error}".removesuffix(": ")
        yield Finding(f"{message} {where(scenario)}", {"traceback": text[:5000]})


def interrupted(history: History[Any], when: str) -> Findings:
    # The same signal may reach the consumer first as a worker's death, or a rank's.
    told = {event.rank for event in history.events if isinstance(event, Interrupted | Raised)}
    for event in history.of(ScriptEnded):
        if event.rank not in told:
            yield Finding(f"the consumer went on with no exception {when} {where(history.scenario)}")
    yield from exited(history, when, codes=(0, 1, 128 + signal.SIGINT, -signal.SIGINT))


def levels_off(history: History[Any]) -> Findings:
    totals = [_memory(snapshot) + snapshot.unmapped for snapshot in history.of(Snapshot)]
    # The least of each quarter, since queues fill and drain; a pool that grows once is no leak.
    quarter = len(totals) // 4
    floors = [min(totals[index * quarter : (index + 1) * quarter]) for index in range(4)]
    if _least_rise(floors) > quarter * _GROWTH_PER_EPOCH:
        rate = (floors[-1] - floors[0]) / (3 * quarter) / MIB
        yield Finding(
            f"memory grew by {rate:.1f} MiB an epoch, and had not stopped after {history.scenario.epochs} "
            f"epochs {where(history.scenario)}",
            {"mebibytes": [round(total / MIB, 1) for total in totals]},
        )


def workers_stay_flat(history: History[Any]) -> Findings:
    totals = [_memory(snapshot, "worker") for snapshot in history.of(Snapshot)]
    if _least_rise(totals) > _GROWTH_WITHIN_EPOCH:
        yield Finding(
            f"the workers' memory grew steadily, by {(totals[-1] - totals[0]) / MIB:.1f} MiB within one "
            f"epoch of {count(history.scenario.size, 'small sample')} {where(history.scenario)}",
            {"mebibytes": [round(total / MIB, 1) for total in totals]},
        )


def rests(history: History[Any], when: str) -> Findings:
    calmest = min(history.of(Load), key=lambda load: load.cores)
    if calmest.cores >= IDLE_CORES:
        yield Finding(
            f"the loader used {calmest.cores:.0%} of a core {when} {where(history.scenario)}",
            {"processor_seconds": calmest.seconds},
        )


def _memory(snapshot: Snapshot, role: str | None = None) -> int:
    return sum(process["memory"] for process in snapshot.processes if role in (None, process["role"]))


def _least_rise(values: Sequence[float]) -> float:
    return min(later - earlier for earlier, later in pairwise(values))
