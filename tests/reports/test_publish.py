"""Publishing, in a folder of its own, with made-up runs of a small suite."""

import importlib.util
from pathlib import Path

import pytest

from loaderproof._session.lookup import cases_of
from loaderproof_reports._formats.conformance import CaseResult, ConformanceResult
from tests.reports.links import dead_links
from tests.reports.synthetic import checked, timed

SCRIPT = Path(__file__).parents[2] / "reports/published/publish.py"
SUITE = cases_of("CORE-02")


def finished(name, failing=False, **fields):
    cases = [CaseResult(id=c.id, requirement="CORE-02", outcome="pass", seconds=0.25) for c in SUITE]
    cases[0].outcome = "fail" if failing else "pass"
    result = checked(*cases, name=name, fill=False, **fields)
    result.digest = result.cases_digest()
    return result


@pytest.fixture
def publish(tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location("publish", SCRIPT)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.HERE = tmp_path / "reports/published"
    module.STEPS, module.TIMED, module.ran = ["reference", "torch", "bench"], ["torch"], []
    module.catalogue, module.built_in_workloads = lambda: SUITE, lambda: ["tokens"]
    module.outcomes = {name: finished(name) for name in ("reference", "torch")} | {
        "bench": timed({"torch": 1})
    }

    def run(step, out, *options):
        module.ran.append(step)
        module.options = options
        if (result := module.outcomes[step]) is None:
            finished(step, complete=False).write(module.file_of(step, out))
            raise KeyboardInterrupt
        result.write(module.file_of(step, out))

    module.run = run
    monkeypatch.setattr("loaderproof_reports._render.report._draw", lambda *_: ([], ""))  # Charts are slow.
    (tmp_path / "README.md").write_text("<!-- published -->\n\nold\n<!-- end of published -->\n")
    return module


def test_it_stops_and_goes_on(publish, tmp_path):
    publish.outcomes["torch"] = None
    assert publish.main([]) == 130
    publish.outcomes["torch"] = finished("torch")
    assert publish.main([]) == publish.main([]) == 0
    assert publish.ran == ["reference", "torch", "torch", "bench"]
    readme = (tmp_path / "README.md").read_text()
    assert "| **torch** 1.0 | [not run](reports/published/report.md#torch-shards-correctly)" in readme
    assert "rovisional" not in readme
    assert publish.main(["reference"]) == 0
    assert publish.ran[4:] == ["reference"]


def test_a_stopped_benchmark_goes_on_with_the_workloads_that_it_did_not_finish(publish):
    publish.built_in_workloads = lambda: ["tokens", "jpeg"]
    stopped = timed({"torch": 1}, workloads=("tokens", "jpeg"), complete=False)
    del stopped.measurements[1].rounds["samples_per_second"][2:]
    publish.outcomes["bench"] = stopped
    assert publish.main(["bench"]) == 1
    publish.outcomes["bench"] = later = timed({"torch": 5}, workloads=("jpeg",))
    publish.main(["bench", "--continue", "--max-minutes", "9"])
    assert publish.options == ("--max-minutes=9.0", "--workload=jpeg")
    stored = publish.BenchmarkResult.read(publish.HERE / "data/benchmarks.json")
    assert stored.measurements == [stopped.measurements[0], *later.measurements]
    assert publish.objections_to_bench(stored) == {}


def spliced():
    result = finished("torch")
    result.cases[1].seconds = 0.5
    return result


def older():
    result = finished("torch")
    del result.cases[-1]
    result.digest = result.cases_digest()
    return result


@pytest.mark.parametrize(
    ("step", "result", "why", "label"),
    [
        ("torch", finished("torch", selection={"quick": True}), "a part of the suite (quick)", "1.0 (quick)"),
        ("torch", finished("torch", complete=False), "interrupted", "1.0 (interrupted)"),
        ("torch", spliced(), "taken from another run", "1.0 (edited)"),
        ("torch", older(), "other cases than the present suite", "1.0 (earlier suite)"),
        ("bench", timed({"torch": 1}, settings={"quick": True}), "a quick", "speeds are provisional"),
        ("bench", timed({"torch": 1}, rounds=2), "fewer than 3 rounds", "speeds are provisional"),
        ("bench", timed({"torch": 1}, workloads=("a",)), "lacks tokens", "speeds are provisional"),
    ],
)
def test_what_is_not_one_whole_run_is_refused_and_if_stored_is_labelled(
    publish, tmp_path, capsys, step, result, why, label
):
    result.write(publish.file_of(step, tmp_path / "results"))
    finished("reference").write(publish.file_of("reference", tmp_path / "results"))
    assert publish.main(["--results", str(tmp_path / "results")]) == 1
    assert why in capsys.readouterr().err
    assert [path.name for path in publish.HERE.glob("data/*")] == ["reference.conformance.json"]

    result.write(publish.file_of(step, publish.HERE / "data"))
    assert publish.main(["--render"]) == 0
    assert label in (publish.HERE / "report.md").read_text()
    assert "rovisional" in (publish.HERE / "index.html").read_text()
    assert publish.ran == []


def test_a_run_that_lacked_a_reproduction_is_taken_without_running_again(publish, capsys):
    publish.outcomes["torch"] = finished("torch", failing=True)
    assert publish.main([]) == 1
    assert "1 unconfirmed case" in capsys.readouterr().err
    for name, text in {
        "known-failures/torch.toml": 'schema = 1\n[[failure]]\nid = "CORE-02"\nreason = "It sorts."\n'
        'reproduction = "../reproductions/torch/sorts.py"\n',
        "reproductions/torch/sorts.py": "",
        "reproductions/run_all.py": "",
    }.items():
        (publish.HERE / name).parent.mkdir(parents=True, exist_ok=True)
        (publish.HERE / name).write_text(text)
    assert publish.main([]) == 0
    assert publish.ran == ["reference", "torch", "bench"]
    stored = ConformanceResult.read(publish.HERE / "data/torch.conformance.json")
    assert stored.cases[0].reproduction == "reproductions/torch/sorts.py"
    assert publish.objections_to_check(stored) == {}
    assert dead_links(publish.HERE) == []


@pytest.mark.parametrize(("passed_reruns", "code"), [(0, 1), (4, 0)])
def test_only_an_explained_race_is_published_without_a_script(publish, passed_reruns, code):
    publish.outcomes["torch"] = finished("torch", failing=True)
    publish.outcomes["torch"].cases[0].passed_reruns = passed_reruns
    (known := publish.HERE / "known-failures/torch.toml").parent.mkdir(parents=True)
    known.write_text('schema = 1\n[[failure]]\nid = "CORE-02"\nreason = "A rare race."\nflaky = true\n')
    assert publish.main(["torch"]) == code
    assert (publish.HERE / "data/torch.conformance.json").exists() == (code == 0)
