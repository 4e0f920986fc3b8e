import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from loaderproof_reports import History, InputError, load
from tests.reports.synthetic import case, checked, save, start_of, timed


def add(history, *, day, rate=1000, outcome="pass", machine="host-a", **fields):
    conformance = checked(case("CORE-01", outcome), day=day, environment={"machine": machine})
    benchmarks = timed({"torch": 100, "mine": rate}, day=day, noise=0.02, machine=machine, **fields)
    return history.add(save(history.folder.parent / f"{machine}-{day}", conformance, benchmarks))


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "history")


def test_the_first_run_has_nothing_to_compare_with(history):
    comparison = history.compare(add(history, day=0, outcome="fail"))
    assert not comparison.regression
    assert "nothing to compare with" in comparison.markdown


def test_a_run_is_compared_with_the_last_seven_of_its_machine_and_settings(history):
    for day in range(17):
        add(history, day=day, rate=5000 if day < 10 else 1000)
    for day in range(17, 25):
        add(history, day=day, rate=5000, machine="host-b", outcome="fail")
        add(history, day=day, rate=5000, settings={"quick": True})
    steady = history.compare(add(history, day=25))
    assert steady.changes == []
    assert "against 7 runs on host-a" in steady.markdown
    broken = history.compare(add(history, day=26, rate=700, outcome="fail"))
    assert [change.section for change in broken.changes if change.regression] == ["New failures", "Slower"]


def test_a_pinned_run_shows_a_creep_that_the_window_hides(history):
    runs = [add(history, day=day, rate=1000 * 0.97**day) for day in range(14)]
    assert history.runs() == runs
    assert not history.compare(runs[-1]).regression
    assert history.compare(runs[-1], pinned=runs[0].name).regression
    with pytest.raises(InputError, match="neither a path nor the name of a run"):
        history.compare(runs[-1], pinned="tuesday")


def test_a_killed_run_leaves_the_history_whole(history, tmp_path):
    first = add(history, day=0)
    results = save(tmp_path / "killed", checked(day=1), checked(name="other", day=1))
    program = (
        "import os, signal, sys; from loaderproof_reports import History;"
        "syncs = iter([lambda: None, lambda: os.kill(os.getpid(), signal.SIGKILL)]);"
        "os.fsync = lambda _: next(syncs)(); History(sys.argv[1]).add(sys.argv[2])"
    )
    killed = subprocess.run([sys.executable, "-c", program, history.folder, results], timeout=120)
    assert killed.returncode == -signal.SIGKILL
    (draft,) = history.folder.glob(".incoming-*")
    assert history.runs() == [first]
    assert set(load(history.folder, every_run=True).cases.started) == {start_of(0)}
    os.utime(draft, (0, 0))
    add(history, day=2)
    assert not draft.exists()


def test_concurrent_runs_all_arrive(history, tmp_path):
    def one_run(number):
        history.add(save(tmp_path / str(number), checked(name=f"loader-{number}")))
        return history.write_report(tmp_path / "site")

    with ThreadPoolExecutor(4) as pool:
        (page,) = set(pool.map(one_run, range(4)))
    assert len(history.runs()) == 4
    assert "4 loaders" in page.read_text(encoding="utf-8")


def test_a_bad_result_stays_out(history, tmp_path):
    (save(tmp_path / "run", checked()) / "benchmarks.json").write_text("{")
    with pytest.raises(InputError, match="cut short"):
        history.add(tmp_path / "run")
    assert history.runs() == []


def test_hosts_merge_by_copying(history, tmp_path):
    other = History(tmp_path / "other")
    add(history, day=0), add(other, day=0, machine="host-b")
    shutil.copytree(other.folder, history.folder, dirs_exist_ok=True)
    assert set(load(history.folder).speed.machine) == {"host-a", "host-b"}


def test_a_year_of_nightly_runs_makes_a_small_page(history, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    for day in range(365):
        run = timed({"torch": 100, "mine": 1000}, day=day, noise=0.05)
        run.measurements[1].version = version = f"1.0.dev{day}"
        save(history.folder / str(day), checked(case("CORE-01", "fail"), version=version, day=day), run)
    page = history.write_report(tmp_path / "site")
    assert "<summary>Trend</summary>" in page.read_text(encoding="utf-8")
    assert page.stat().st_size < 200_000
    assert len((tmp_path / "site" / "trend.csv").read_text().splitlines()) == 1 + 2 * 365
