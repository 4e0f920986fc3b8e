"""The soak runs in an interpreter of its own, since one that has used gloo or threads must not fork."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.soak.model import Failure, Ledger, Position, streams
from tests.soak.plan import Graph, Layout, Sequence, generate
from tests.soak.shrink import shrink

LEAK_AND_HANG = """
import tests.soak.__main__
from tests.soak import planted, rank
from tests.soak.job import Job
from tests.soak.model import Failure
from tests.soak.plan import Layout, Sequence

rank.LEAK_SECONDS = 0
for loader_class, patience in (planted.KeepsADescriptor, 60), (planted.NeverShutsDown, 0.5):
    job = Job(loader_class, Sequence(), Layout(), 60)
    try:
        job.call("build", Layout())
        job.patience = patience
        job.shutdown()
    except Failure as failure:
        print(failure.kind, failure.message)
    finally:
        job.end()
"""


def python(*arguments):
    root = Path(__file__).parents[2]
    return subprocess.run([sys.executable, *arguments], cwd=root, capture_output=True, text=True, timeout=900)


def test_the_reference_survives():
    done = python("-m", "tests.soak", "--sequences", "36")
    assert done.returncode == 0, done.stdout + done.stderr
    events = "samples", "kills that raised", "resizes in mid-epoch", "jobs of several ranks"
    for event in (
        *events,
        "jobs with replicas",
        "peeks undone",
        "interrupts",
        "keep",
        "fork",
        "block pipelines",
    ):
        assert re.search(f"{event}: [1-9]", done.stdout)


def test_a_planted_fault_is_caught_and_shrunk():
    done = python("-m", "tests.soak", "--sequences", "3", "--loader", "tests.soak.planted:SkipsAfterRestore")
    assert done.returncode == 1, done.stdout + done.stderr
    assert re.search(r"FAILED, seed \d \(wrong", done.stdout)
    assert re.search(r"[12] of \d+ steps:\n  Sequence\(graph=Graph\(size=[12]\), steps=", done.stdout)


def test_a_leak_and_a_hang_are_caught():
    done = python("-c", LEAK_AND_HANG)
    assert "leak after shutdown, rank 0 has more than before: {'descriptors': 1}" in done.stdout, done.stderr
    assert "hang rank 0 did not return from shutdown" in done.stdout


def ids(graph, uneven, position):
    """Of an unshuffled graph, with padding negative."""
    return [
        [min(place.candidates) * (-1 if step.padded else 1) for step in stream for place in step.places]
        for stream in streams(graph, uneven, position)
    ]


@pytest.mark.parametrize(
    ("uneven", "expected"),
    [("drop", [[0, 2], [1, 3]]), ("keep", [[0, 2, 4], [1, 3]]), ("pad", [[0, 2, 4], [1, 3, -4]])],
)
def test_the_model_of_uneven_ranks(uneven, expected):
    assert ids(Graph(size=5), uneven, Position(Layout(ranks=2, workers=3))) == expected


def test_the_model_of_a_resize():
    left = Position(Layout(workers=2), steps=(1,), ended=(False,))
    assert ids(Graph(size=8, batch=2), "keep", left) == [[0, 2, 1, 3, 4, 6, 5, 7]]
    assert ids(Graph(size=8, batch=2), "keep", left.resumed_on(Layout(ranks=2))) == [[1, 4, 6], [3, 5, 7]]


@pytest.mark.parametrize(
    ("place", "sample", "draw", "complaint"),
    [(1, 2, 0, "twice"), (0, 1, 0, "came before"), (1, 3, 0, "was due"), (0, 2, 1, "another random draw")],
)
def test_the_ledger_objects(place, sample, draw, complaint):
    graph, position = Graph(size=3, shuffle_before=9), Position(Layout(), seed=1)
    places, ledger = [step.places[0] for step in streams(graph, "drop", position)[0]], Ledger(graph)
    for _ in range(2):
        ledger.enter(position, places[0], 2, 0)
    with pytest.raises(Failure, match=complaint):
        ledger.enter(position, places[place], sample, draw)


def test_a_seed_decides_its_sequence():
    assert generate(5) == generate(5) != generate(6)


def test_shrinking_keeps_only_what_the_failure_needs():
    def fails(sequence):
        names = [step[0] for step in sequence.steps]
        return sequence.layout.workers > 1 and "save" in names and "kill" in names[names.index("save") :]

    steps = ("iterate", 9), ("save", True), ("pause",), ("finish",), ("kill", 0, 4), ("abandon",)
    whole = Sequence(Graph(size=60, batch=3), Layout(2, 3, 4), "pad", 1, steps)
    assert shrink(whole, fails) == Sequence(layout=Layout(workers=2), steps=(("save", False), ("kill", 0, 1)))
