"""Whatever a loader does, the harness ends, cleans up and goes on."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.target import Target
from loaderproof._history.events import Step
from loaderproof._probes.touches import wait_until
from loaderproof._scenarios.base import Scenario

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt orphans")

SPEC = f"{Path(__file__).with_name('unruly.py')}:Unruly"
UNRULY, ORDERLY = Scenario(size=5, epochs=1), Scenario(size=6, epochs=1)
PATIENCE_SCALE = 0.05
GENEROUS = 120


def signed(folder):
    roll = folder / "roll"
    return [int(pid) for pid in roll.read_text().split()] if roll.exists() else []


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def all_go(pids):
    return wait_until(lambda: not any(map(alive, pids)), GENEROUS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("unruly")


@pytest.fixture(scope="module")
def shared_harness(folder):
    with Harness(Target(SPEC, env={"UNRULY_FOLDER": str(folder)})) as harness:
        yield harness


@pytest.fixture
def harness(shared_harness, folder):
    """After each test, no process of the loader is left and the next run is sound."""
    (folder / "roll").write_text("")
    shared_harness.forget()
    yield shared_harness
    assert signed(folder)
    assert all_go(signed(folder))
    shared_harness.timeout_scale = 1.0
    assert shared_harness.run(ORDERLY).epochs[0].ids == list(range(6))


def begin(harness, folder, act):
    (folder / "act").write_text(act)
    return harness.start(UNRULY)


def attempt(harness, folder, act, hangs=False):
    harness.timeout_scale = PATIENCE_SCALE if hangs else 1.0
    with begin(harness, folder, act) as job:
        assert job.wait(lambda: len(job.of(Step)) >= 2, patience=GENEROUS / harness.timeout_scale)
        return job.history()


@pytest.mark.parametrize(
    ("act", "kind", "message"),
    [
        ("spin", "hung", "the loader hung"),
        ("ignore signals", "hung", "the loader hung"),
        ("stop its group", "hung", "the loader hung"),
        ("hang with the interpreter's lock", "hung", "the loader hung"),
        ("kill its parent", "hung", "the loader hung"),
        ("kill itself", "died", "rank 0 was killed by SIGKILL"),
        ("kill itself with a nameless signal", "died", "rank 0 was killed by signal"),
        ("kill its group", "died", "rank 0 was killed by SIGKILL"),
        ("exit quietly", "died", "rank 0 exited with code 0"),
        ("call sys.exit", "raised", "raised SystemExit in next"),
        ("never end", "raised", "an epoch of 5 samples had not ended"),
    ],
)
def test_a_breakdown_is_named_and_keeps_what_came_before(harness, folder, act, kind, message):
    history = attempt(harness, folder, act, hangs=kind == "hung")
    assert history.breakdown.kind == kind
    assert message in history.breakdown.message
    assert history.epochs[0].ids[:2] == [0, 1]


def test_a_hang_shows_the_stack_of_every_process(harness, folder):
    with begin(harness, folder, "hang") as job:
        assert job.wait(lambda: len(signed(folder)) == 2)
        job.wait(patience=0.5)
        breakdown = job.history().breakdown
    place = r"hang \(unruly.py:\d+\)"
    assert re.fullmatch(
        f"the loader hung after step 2, stuck in {place}, with its worker in {place}", breakdown.message
    )
    stacks = breakdown.evidence["stacks"]
    rank, worker = signed(folder)
    assert f"Process {rank}, rank 0:" in stacks
    assert f"Process {worker}, child of rank 0:" in stacks
    assert stacks.count("in hang_with_a_worker") == 2


def test_a_flood_of_output_does_not_fill_the_disk(harness, folder):
    with begin(harness, folder, "flood") as job:
        job.wait(patience=0.5)
        assert len(job.history().breakdown.evidence["output"]) < 20_000
        assert wait_until(lambda: job.run_spec.output.stat().st_size < 20 * 2**20, GENEROUS)


@pytest.mark.parametrize("act", ["leave a daemon", "hang in close", "close every descriptor"])
def test_a_run_that_delivered_everything_stands(harness, folder, act):
    history = attempt(harness, folder, act)
    assert history.breakdown is None
    assert history.epochs[0].ids == list(range(5))


CHECK = """
import sys
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.target import Target
from loaderproof._scenarios.base import Scenario

with Harness(Target(sys.argv[1]), timeout_scale=100) as harness:
    harness.attempt(Scenario(size=5))
"""


@pytest.mark.parametrize(("act", "processes"), [("ignore signals", 2), ("hang in promises", 1)])
def test_nothing_outlives_a_checking_process_that_is_killed(tmp_path, act, processes):
    (tmp_path / "act").write_text(act)
    (scratch := tmp_path / "scratch").mkdir()
    env = {**os.environ, "UNRULY_FOLDER": str(tmp_path), "TMPDIR": str(scratch)}
    with subprocess.Popen([sys.executable, "-c", CHECK, SPEC], env=env) as check:
        try:
            assert wait_until(lambda: len(signed(tmp_path)) == processes, GENEROUS)
            tree = [process.pid for process in psutil.Process(check.pid).children(recursive=True)]
        finally:
            check.kill()
    assert set(signed(tmp_path)) <= set(tree)
    assert all_go(tree)
    assert not list(scratch.glob("lp-*"))
