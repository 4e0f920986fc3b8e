import signal

import pytest

from loaderproof._checkers import leaks
from loaderproof._checkers.leaks import MIB
from loaderproof._contract import Promises
from loaderproof._history import Breakdown, History
from loaderproof._history.events import Caught, Exited
from loaderproof._history.resources import Load, SegmentsLeft, Snapshot, Survivors
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.moments import Interrupted, ScriptEnded


def said(check, events, *arguments, breakdown=None, ranks=1):
    history = History(Scenario(workers=2, ranks=ranks), Promises(), events, breakdown)
    return "; ".join(finding.message for finding in check(history, *arguments))


def snapshot(threads=1, descriptors=5, segments=0, rank=0, worker=0, unmapped=0):
    processes = [
        {"role": "rank", "threads": threads, "descriptors": descriptors, "memory": rank * MIB},
        {"role": "worker", "threads": 9, "descriptors": 9, "memory": worker * MIB},
    ]
    return Snapshot(processes, segments, unmapped * MIB)


def exit_with(code):
    return Exited(code)


def test_survivors_and_named_segments_are_left_over():
    survivors = Survivors([7, 8])
    assert said(leaks.none_left, [survivors], "at exit") == "2 processes lived on at exit (2 workers)"
    assert "/dev/shm/a" in said(leaks.none_left, [SegmentsLeft(["/dev/shm/a"])], "at exit")
    assert not said(leaks.none_left, [SegmentsLeft([])], "at exit")


@pytest.mark.parametrize(
    ("what", "noun"),
    [("threads", "threads"), ("descriptors", "descriptors"), ("segments", "shared memory segments")],
)
def test_what_grows_with_every_loader_is_a_leak(what, noun):
    snapshots = [snapshot(**{what: value}) for value in (10, 12, 15)]
    assert f"each loader left 2 {noun} behind" in said(leaks.nothing_accumulates, snapshots, "on close")


@pytest.mark.parametrize("threads", [(3, 3, 3), (1, 2, 2), (1, 1, 2), (3, 4, 3), (1, 2), (5,), ()])
def test_what_is_started_once_is_no_leak(threads):
    assert not said(leaks.nothing_accumulates, [snapshot(threads=each) for each in threads], "on close")


def test_an_exit_is_prompt_and_clean():
    hung = Breakdown("hung", "the loader hung")
    assert not said(leaks.exited, [exit_with(0)], "at the end")
    assert "did not exit" in said(leaks.exited, [], "at the end", breakdown=hung)
    assert "was killed by SIGABRT" in said(leaks.exited, [exit_with(-signal.SIGABRT)], "at the end")
    assert "exited with code 1" in said(leaks.exited, [exit_with(1)], "at the end")


def test_an_abort_beside_a_process_group_is_not_charged_to_the_loader():
    assert not said(leaks.exited, [exit_with(-signal.SIGABRT)], "at the end", ranks=2)


def test_ctrl_c_must_reach_the_consumer_as_some_exception():
    leaving, caught = ScriptEnded(rank=0), Caught("RuntimeError", rank=0)
    assert not said(leaks.interrupted, [Interrupted(rank=0), exit_with(-2)], "on Ctrl-C")
    assert not said(leaks.interrupted, [caught, leaving, exit_with(0)], "on Ctrl-C")
    assert "no exception" in said(leaks.interrupted, [leaving, exit_with(0)], "on Ctrl-C")
    assert "SIGABRT" in said(leaks.interrupted, [caught, exit_with(-signal.SIGABRT)], "on Ctrl-C")


@pytest.mark.parametrize("holder", ["rank", "worker", "unmapped"])
def test_steady_growth_anywhere_does_not_level_off(holder):
    snapshots = [snapshot(**{holder: 100 + epoch / 2}) for epoch in range(16)]
    assert "grew by 0.5 MiB an epoch" in said(leaks.levels_off, snapshots)


@pytest.mark.parametrize(
    "mebibytes",
    [
        [100] * 16,
        [100 + 10 * min(epoch, 8) for epoch in range(16)],
        [100] * 14 + [200] * 2,
        [100 + 10 * epoch * (epoch % 2) for epoch in range(16)],
        [100 + epoch / 20 for epoch in range(16)],
    ],
    ids=["flat", "a pool fills", "one step", "queues fill and drain", "a trickle"],
)
def test_other_growth_does(mebibytes):
    assert not said(leaks.levels_off, [snapshot(rank=each) for each in mebibytes])


def test_only_steady_growth_of_the_workers_counts_within_an_epoch():
    assert "by 6.0 MiB" in said(leaks.workers_stay_flat, [snapshot(worker=each) for each in (10, 12, 14, 16)])
    assert not said(leaks.workers_stay_flat, [snapshot(worker=each) for each in (10, 30, 30, 30)])
    assert not said(leaks.workers_stay_flat, [snapshot(rank=each) for each in (10, 20, 30, 40)])


def test_the_calmest_window_decides_whether_a_loader_rests():
    def loads(*cores):
        return [Load(each, {}) for each in cores]

    assert not said(leaks.rests, loads(0.9, 0.01), "at rest")
    assert (
        said(leaks.rests, loads(0.9, 0.25), "at rest") == "the loader used 25% of a core at rest (2 workers)"
    )
