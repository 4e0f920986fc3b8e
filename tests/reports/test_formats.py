import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from loaderproof_reports import InputError, compare, load, write_report
from loaderproof_reports._formats.benchmarks import BenchmarkResult
from loaderproof_reports._formats.conformance import ConformanceResult
from loaderproof_reports._formats.files import MAX_BYTES, write_atomically
from loaderproof_reports._formats.machine import cgroup_quotas, describe_machine
from tests.reports.synthetic import case, checked, save, timed

SAMPLES = Path(__file__).parent / "samples" / "v1"
CONFORMANCE = (SAMPLES / "sample.conformance.json").read_text(encoding="utf-8")
BENCHMARKS = (SAMPLES / "benchmarks.json").read_text(encoding="utf-8")


def test_version_1_still_reads():
    frames = load(SAMPLES)
    assert dict(frames.profiles[["profile", "standing"]].values) == {"core": "met", "distributed": "not met"}
    (row,) = frames.speed.query("implementation == 'sample' and status == 'ok'").itertuples()
    assert (row.median, row.low, row.high, row.to_baseline, row.to_ceiling) == (250, 240, 300, 2.5, 0.25)


def test_version_2_still_reads():
    cases = load(SAMPLES.with_name("v2")).cases.set_index("case")
    assert dict(cases.standing) == {
        "CORE-01": "flaky",
        "SHARD-02[workers=3]": "broken promise",
        "SHARD-02[workers=2]": "stated limit",
        "FAULT-02": "differs from the rule",
    }
    assert tuple(cases.loc["CORE-01", ["breakdown", "passed_reruns", "failed_reruns"]]) == ("hung", 3, 1)
    assert cases.inherited_from["FAULT-02"] == "torch's DataLoader"


def test_a_must_of_version_1_that_cites_no_promise_breaks_none(tmp_path):
    (tmp_path / "a.conformance.json").write_text(CONFORMANCE.replace("https://example.org/guide", ""))
    assert list(load(SAMPLES).cases.standing) == ["pass", "broken promise"]
    assert list(load(tmp_path).cases.standing) == ["pass", "differs from the rule"]


def test_results_survive_a_round_trip(tmp_path):
    conformance = checked(case("CORE-01", "fail", message="undecodable \udcff", evidence={"lost": [1]}))
    assert ConformanceResult.read(conformance.write(tmp_path / "a.json")) == conformance
    assert json.loads((tmp_path / "a.json").read_text())["schema"] == 2
    benchmarks = timed({"torch": 10}, noise=0.1)
    assert BenchmarkResult.read(benchmarks.save(tmp_path)) == benchmarks


def test_the_csv_has_a_row_for_each_round_and_one_for_a_failure(tmp_path):
    BenchmarkResult.read(SAMPLES / "benchmarks.json").save(tmp_path)
    rows = list(csv.DictReader((tmp_path / "benchmarks.csv").read_text().splitlines()))
    assert len(rows) == 13
    assert [rows[1][key] for key in ("machine", "round", "value", "unit")] == [
        "host-a",
        "1",
        "100.0",
        "samples/s",
    ]
    assert [(row["variant"], row["value"]) for row in rows if row["status"] == "hang"] == [("tuned", "")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_saved_again_reads_as_the_clean_one(tmp_path, encoding):
    path = tmp_path / "again.json"
    path.write_bytes(CONFORMANCE.replace("\n", "\r\n").encode(encoding))
    assert ConformanceResult.read(path) == ConformanceResult.read(SAMPLES / "sample.conformance.json")


def nested(depth):
    return CONFORMANCE.replace('"evidence": {}', f'"evidence": {{"deep": {"[" * depth}{"]" * depth}}}')


BAD = {
    "empty": ("", "is empty"),
    "cut": (CONFORMANCE[:700], "cut short"),
    "cut after a case": (CONFORMANCE.rstrip()[:-2], "cut short"),
    "csv": ("run,machine\n1,a\n", "not a loaderproof result"),
    "list": ("[1]", "not a loaderproof result"),
    "foreign": ('{"benchmarks": []}', 'no "schema"'),
    "neither kind": ('{"schema": 1}', "neither"),
    "binary": (b"\x89PNG\r\n\x1a\n\xff", "not UTF-8"),
    "newer": (CONFORMANCE.replace('"schema": 1', '"schema": 3'), "Upgrade loaderproof"),
    "newer benchmarks": (BENCHMARKS.replace('"schema": 1', '"schema": 2'), "Upgrade loaderproof"),
    "outcome": (CONFORMANCE.replace('"pass"', '"fine"'), "cases.0.outcome"),
    "date": (CONFORMANCE.replace("2025-01-01T02", "0001-01-01T00"), "started"),
    "unlisted": (
        CONFORMANCE.replace('"requirement": "CORE-01"', '"requirement": "X"'),
        "unlisted requirement",
    ),
    "twice": (CONFORMANCE.replace('"id": "SHARD-02[workers=3]"', '"id": "CORE-01"'), "appears twice"),
    "deep": (nested(150), "limit of 100 levels"),
    "very deep": (nested(100_000), "limit of 100 levels"),
    "not a number": (BENCHMARKS.replace("90.0", "NaN"), "samples_per_second"),
    "negative": (BENCHMARKS.replace("90.0", "-1"), "samples_per_second"),
    "measured twice": (BENCHMARKS.replace('"tuned"', '"default"'), "measured twice"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_by_name_and_nothing_is_written(tmp_path, name):
    content, cause = BAD[name]
    path = write_atomically(tmp_path / "bad.json", content)
    for use in (lambda: write_report(path, tmp_path / "out"), lambda: compare(path, path)):
        with pytest.raises(InputError, match=cause) as refusal:
            use()
        assert str(refusal.value).startswith(f"{path}: ")
    assert not (tmp_path / "out").exists()


def test_a_cut_file_is_refused_even_where_a_newer_run_supersedes_it(tmp_path):
    old = save(tmp_path, checked(day=0), checked(day=1)) / "0.conformance.json"
    old.write_text(old.read_text()[:-200])
    with pytest.raises(InputError, match=r"0\.conformance\.json: is cut short"):
        load(tmp_path)


def test_unusable_paths_are_refused(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    for name, cause in {
        "huge.json": "limit of 64 MiB",
        "missing.json": "cannot be read",
        ".": "holds no",
    }.items():
        with pytest.raises(InputError, match=cause):
            load(tmp_path / name)
    with pytest.raises(InputError, match="cannot be written"):
        write_report(SAMPLES / "sample.conformance.json", tmp_path / "huge.json")


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path = write_atomically(tmp_path / "result.json", "old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        write_atomically(path, "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, [1.5]),
        ("0::/seen/from/outside", {"cpu.max": "400000 100000"}, [4]),
        (
            "3:cpu,cpuacct:/\n2:memory:/",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"},
            [2],
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, quotas):
    for name, content in {"membership": membership, **files}.items():
        write_atomically(tmp_path / name, content + "\n")
    assert list(cgroup_quotas(tmp_path, tmp_path / "membership")) == quotas


def test_the_machine_id_follows_the_usable_cores_unless_it_is_named(monkeypatch):
    monkeypatch.delenv("LOADERPROOF_MACHINE", raising=False)
    before = describe_machine().id
    assert describe_machine().id == before
    monkeypatch.setattr("loaderproof_reports._formats.machine.usable_cores", lambda: 9999)
    assert describe_machine().id != before
    monkeypatch.setenv("LOADERPROOF_MACHINE", "runner")
    assert describe_machine().id == "runner"


def test_a_report_without_benchmarks_imports_nothing_heavy(tmp_path):
    program = (
        "import sys, loaderproof_reports; loaderproof_reports.write_report(sys.argv[1], sys.argv[2]);"
        "print(sorted({'matplotlib', 'pandas', 'scipy', 'torch'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", program, SAMPLES / "sample.conformance.json", tmp_path]
    assert subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout == "[]\n"
