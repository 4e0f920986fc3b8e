"""Which process ran which part of a graph, how often, and how far ahead."""

from collections import defaultdict
from typing import Any

from loaderproof._checkers.finding import Findings
from loaderproof._checkers.observed import Observed, brief, contrast
from loaderproof._checkers.parity import difference
from loaderproof_reports._text import count, listing


def _stamped(seen: Observed, rank: int, width: int) -> bool:
    items = [item for epoch in seen.value("epochs", rank) for item in epoch]
    return all(isinstance(item, list) and len(item) == width for item in items)


def _whole(seen: Observed) -> Findings:
    """The first entries of the ranks' items make up the source."""
    for epoch, shards in enumerate(zip(*(seen.value("epochs", rank) for rank in seen.ranks), strict=True)):
        ids = [item[0] if isinstance(item, list) else item for shard in shards for item in shard]
        if wrong := difference(list(range(seen.scenario.size)), ids):
            yield seen.finding(f"of the source's items, {wrong}", 0, epoch)


def _calls_by_process(seen: Observed, what: str, rank: int) -> dict[int, list[Any]]:
    calls = defaultdict(list)
    for event in seen.events(what, rank):
        calls[event.pid].append(event.value)
    return calls


def callbacks_ran(seen: Observed, epochs: int) -> Findings:
    """Items are [id, the worker_id that worker_init_fn was given, pid]."""
    workers = seen.scenario.workers
    due = [
        [["worker_init_fn", workers, worker], *[["worker_reset_fn", workers, worker]] * epochs]
        for worker in range(workers)
    ]
    for rank in seen.ranks:
        calls = _calls_by_process(seen, "callback", rank)
        got = sorted(calls.values(), key=lambda each: each[0][2])
        if seen.main_pid(rank) in calls:
            yield seen.finding(f"{calls[seen.main_pid(rank)][0][0]} ran in the main process", rank)
        elif len(got) != workers:
            yield seen.finding(f"the callbacks ran in {count(len(got), 'process')}", rank, got=got)
        elif got != due:
            wanted, found = next(pair for pair in zip(due, got, strict=True) if pair[0] != pair[1])
            message = f"over {epochs} epochs a worker saw {_calls(found)} instead of {_calls(wanted)}"
            yield seen.finding(message, rank, expected=due, got=got)
        elif not _stamped(seen, rank, 3):
            yield seen.finding("the items did not pass once through what worker_init_fn returned", rank)
        elif seen.scenario.ranks == 1:
            for item, worker, _ in seen.value("epochs")[0]:
                if item % workers != worker:
                    yield seen.finding(f"the worker of shard {item % workers} was told that it is {worker}")
    yield from _whole(seen)


def _calls(calls: list[Any]) -> str:
    return listing(f"{name}({worker} of {workers})" for name, workers, worker in calls)


def reset_in_each_worker(seen: Observed, epochs: int) -> Findings:
    calls = _calls_by_process(seen, "iter_reset_fn", 0)
    calls.pop(seen.main_pid(), None)  # the loader may apply what the last service returns, too
    got, due = [len(each) for each in calls.values()], [epochs] * seen.scenario.workers
    if got != due:
        yield seen.finding(
            f"the calls of an earlier service's iter_reset_fn, by worker: {contrast(due, got)}"
        )


def dealt_in_turn(seen: Observed) -> Findings:
    """Items are [id, pid], with the other branch's id between them in a zipped graph."""
    yield from _whole(seen)
    workers = seen.scenario.workers
    for rank in seen.ranks:
        epochs, reads = seen.value("epochs", rank), seen.value("reads", rank)
        delivered = [item[0] for epoch in epochs for item in epoch]
        if len(readers := {pid for _, pid in reads}) > 1:
            yield seen.finding(f"what precedes the dispatch ran in {len(readers)} processes", rank)
        if (read := [item for item, _ in reads]) != delivered:
            message = f"the items as the dispatcher read them and as they came: {contrast(read, delivered)}"
            yield seen.finding(message, rank, expected=read, got=delivered)
        for epoch, items in enumerate(epochs):
            pids = [item[-1] for item in items]
            turn = pids[:workers]
            if seen.main_pid(rank) in pids:
                yield seen.finding("what follows the dispatch ran in the main process", rank, epoch)
            if len(set(turn)) < len(turn) or any(pid != turn[k % workers] for k, pid in enumerate(pids)):
                takers = [list(dict.fromkeys(pids)).index(pid) for pid in pids]
                yield seen.finding(f"the items went to the workers {brief(takers)}, not in turn", rank, epoch)
            if mismatched := [item[:2] for item in items if item[0] != item[-2]]:
                yield seen.finding(
                    f"a branch beside the dispatch fell out of step: {brief(mismatched)}", rank
                )


def kept_in_main(seen: Observed) -> Findings:
    """Items are [id, the pid before the pipe that is not replicable, the pids in and after it]."""
    yield from _whole(seen)
    for rank in seen.ranks:
        main = seen.main_pid(rank)
        for epoch, items in enumerate(seen.value("epochs", rank)):
            if any(pid != main for item in items for pid in item[2:]):
                message = "a pipe that is not replicable, or one after it, ran outside the main process"
                yield seen.finding(message, rank, epoch)
            if len(before := {item[1] for item in items} - {main}) != seen.scenario.workers:
                message = (
                    f"what precedes the pipe that is not replicable ran in {count(len(before), 'worker')}"
                )
                yield seen.finding(message, rank, epoch)


def prefetch_within_counts(seen: Observed) -> Findings:
    workers = seen.scenario.workers
    main, each = seen.scenario.main_prefetch or 0, seen.scenario.worker_prefetch or 0
    most = main + each * workers + 2 * (workers + 1)
    for stall in (event.value for event in seen.events("stall")):
        when = f"while the consumer stalled after {count(stall['delivered'], 'item')}"
        if stall["ahead"] <= 0:
            yield seen.finding(f"nothing was prefetched {when}", **stall)
        elif stall["ahead"] > most:
            allowed = f"main_prefetch_cnt={main} and worker_prefetch_cnt={each} allow {most}"
            yield seen.finding(f"{stall['ahead']} items were prefetched {when}, but {allowed}", **stall)
