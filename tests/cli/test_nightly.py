import json
from pathlib import Path

import pytest

from loaderproof._harness.environments import validate_name
from loaderproof.nightly._plan import read_plan
from loaderproof.nightly._run import NightlyRun
from loaderproof_reports._formats.files import InputError

SAMPLE = Path(__file__).parent / "samples" / "nightly-1.toml"
PLAN = '[check]\nonly = ["CORE-02"]\n[[implementation]]\nname = "toys:{}"\nbench = false\n'
UNINSTALLABLE = '[[implementation]]\nname = "toys:Hangs"\nwith = ["./missing"]\n'


def test_nights_pile_up_and_a_new_failure_raises_the_alarm(user):
    user.write("nightly.toml", UNINSTALLABLE + PLAN.format("Right"))
    first = user.call(module="loaderproof.nightly")
    assert first.returncode == 2, first.stderr
    assert "toys:Hangs ./missing could not be installed" in first.stderr

    user.write("nightly.toml", PLAN.format("Backwards"))
    second = user.call(module="loaderproof.nightly")

    assert second.returncode == 1, second.stderr
    assert "CORE-02" in second.stdout
    out = user.folder / "nightly"
    assert sorted(path.name for path in out.iterdir()) == ["history", "report"]
    assert len(list(out.glob("history/*/*/toy.conformance.json"))) == 2
    assert (out / "report/comparison.md").read_text().strip() == second.stdout.strip()
    assert (out / "report/index.html").exists()


@pytest.mark.exhaustive
def test_each_night_explores_with_a_new_seed_and_records_it(user):
    entry = 'name = "toys:Right", explore = 2, check = false, bench = false'
    user.write("nightly.toml", f"check.quick = true\nimplementation = [{{ {entry} }}]")
    nights = [user.call(module="loaderproof.nightly") for _ in range(2)]

    assert [night.returncode for night in nights] == [0, 0], nights[1].stdout + nights[1].stderr
    results = user.folder.glob("nightly/history/*/explore-1/*.conformance.json")
    seeds = {json.loads(path.read_text())["selection"]["seed"] for path in results}
    assert len(seeds) == 2
    assert any(f"2 random setups from seed {seed}" in nights[1].stdout for seed in seeds)


def test_all_are_timed_in_one_run_with_the_baseline(user, monkeypatch):
    user.write(
        "nightly.toml", '[bench]\nworkers = [0]\n[[implementation]]\nname = "reference"\ncheck = false'
    )
    commands = []
    monkeypatch.setattr(NightlyRun, "_command", lambda self, label, *command: commands.append(command))
    NightlyRun(read_plan(user.folder / "nightly.toml"), user.folder, user.folder, None)._measure(user.folder)
    timed = "--impl=reference", "--impl=torch", "--workers=0"
    assert commands == [
        ("bench", user.folder / "bench", *timed, f"--against={user.folder / 'history'}", "--threshold=1.2")
    ]


def test_version_1_reads():
    plan = read_plan(SAMPLE)
    assert plan.implementation[0].installs() == [["grain==0.2.18", "pillow"], ["grain==0.2.19", "pillow"]]
    assert plan.check.arguments() == ["--quick", "--only=CORE", "--profile=distributed"]
    jobs = ["--world-size=1", "--world-size=2", "--workers=0"]
    assert plan.bench.arguments() == ["--workload=tokens", *jobs, "--max-minutes=30.0"]


def test_the_projects_own_plan_names_what_exists():
    root = Path(__file__).parents[2]
    for each in read_plan(root / "nightly.toml").implementation:
        validate_name(each.name)
        assert (root / each.known_failures).exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "implementation: Field required"),
        ('[[implementation]]\nname = "torch"\nversion = ["2"]', "implementation 1: .*nearest is 'versions'"),
        (
            '[[implementation]]\nname = "torch"\nversions = [2.10]',
            "versions 1: Input should be a valid string",
        ),
        ('[[implementation]]\nname = "a:B"\nversions = ["1"]', "a:B has no versions"),
        ('threshold = 0.2\n[[implementation]]\nname = "torch"', "threshold: .*greater than 1"),
    ],
)
def test_a_malformed_plan_is_refused_with_the_cause(tmp_path, text, words):
    (tmp_path / "nightly.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        read_plan(tmp_path / "nightly.toml")
