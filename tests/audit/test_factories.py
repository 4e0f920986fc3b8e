"""Audits of real loaders on real ranks, and the manual's commands."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import loaderproof
from loaderproof._audit.factory import runs
from loaderproof_bench import audit_memory
from tests.docs.manual import blocks

pytestmark = pytest.mark.usefixtures("warm")

ROOT = Path(__file__).parents[2]
LOADERS = Path(__file__).with_name("loaders.py")
REPEATS, LOSS = "SHARD-01[check=repeats]", "SHARD-01[check=loss]"
IN_DATA, BY_WORKERS = "CORE-01[check=repeats]", "MP-01[check=repeats]"


def audit(auditor, line):
    factory, *options = line.replace("LOADERS", str(LOADERS)).split()
    brief = [] if "--epochs" in options else ["--epochs", 2, "--seeds", 1]
    one_node = [] if "--nodes" in options or factory == "by_variable" else ["--nodes", 1]
    return auditor.audit(f"{LOADERS}:{factory}", *options, *brief, *one_node)


def assert_says(found, expected):
    for id, words in expected.items():
        assert words in found.get(id, f"{id} is not among {found}")


@pytest.mark.parametrize(
    ("line", "remarks"),
    [
        (
            "sampled --arg kind=tuples",
            {REPEATS: "usual remainder: 1 sample", "SEED-03": "your loop must too"},
        ),
        (
            "sampled --arg kind=tokens --arg drop=true --workers 0",
            {LOSS: "usual remainder: it drops 5 of the 101"},
        ),
        ("sampled --arg kind=dataclasses --arg shuffle=False --workers 0", {"SEED-01": "same order"}),
        ("sampled --arg kind=duplicates --workers 0", {LOSS: "none of the 101"}),
        ("sampled --id meta.name --arg size=3 --workers 0", {"SEED-03": "another order"}),
        ("augmented --id id --workers 1", {"SEED-05": "random numbers of its own", LOSS: "none"}),
        ("stream", {BY_WORKERS: "no repeats", "SEED-05": "no random numbers"}),
        ("stream --arg fault=endless --max-batches 20 --id id --workers 0", {"SHARD-11": "of its own"}),
        ("own_group --id id --samples 101", {"SHARD-03": "51 steps", LOSS: "none"}),
        ("replicated --replicas 2", {LOSS: "none"}),
        ("ours", {LOSS: "none of the 101", "SEED-03": "another order"}),
        ("generator", {LOSS: "none of the 96"}),
    ],
)
def test_a_right_loader_passes(auditor, line, remarks):
    done = audit(auditor, line)
    assert (done.returncode, done.failed) == (0, {}), done.stderr
    assert_says(done.passed, {REPEATS: "no repeats"} | remarks)
    assert "No fault found" in done.stdout
    assert "building the loader" not in done.stdout


@pytest.mark.parametrize(
    ("line", "findings"),
    [
        ("plain --arg kind=strings --workers 0", {REPEATS: "--via lightning or --via accelerate"}),
        ("stream --arg fault=workers", {BY_WORKERS: "get_worker_info"}),
        (
            "sampled --arg kind=tokens --arg by_rank=1 --id LOADERS:first_tokens --workers 0",
            {"SEED-06": "never seed + rank", REPEATS: "across ranks", LOSS: "take their place"},
        ),
        ("stream --arg fault=uneven --id id --workers 0", {"SHARD-03": "4 and 8 steps"}),
        ("stream --arg fault=frozen --workers 0", {"SEED-03": "set_epoch was called and changed nothing"}),
        (
            "stream --arg fault=copied --id id --world-size 1",
            {"SEED-05": "workers 0 and 1 use the same random numbers"},
        ),
        (
            "augmented --arg fault=copied --world-size 1",
            {"SEED-05": "each worker has a copy of one generator"},
        ),
        ("augmented --arg fault=ranks --id id --workers 1", {"SEED-05": "ranks 0 and 1"}),
        ("ours --arg divided=1", {"SHARD-01": "ShardingError"}),
        ("weighted", {IN_DATA: "--with-replacement"}),
        ("breaking --arg how=raise", {"SHARD-01": "rank 1 raised ZeroDivisionError in epoch 0"}),
        ("breaking --arg how=die", {"SHARD-01": "rank 1 was killed by SIGKILL"}),
        ("breaking --arg how=hang --timeout-scale 0.07", {"SHARD-01": "rank 1 hung in epoch 0"}),
    ],
)
def test_a_wrong_loader_fails_for_its_own_cause(auditor, line, findings):
    done = audit(auditor, line)
    assert (done.returncode, set(done.failed)) == (1, set(findings)), done.stdout + done.stderr
    assert_says(done.failed, findings)


@pytest.mark.parametrize(
    ("line", "findings"),
    [
        ("by_variable --arg name=LOCAL_RANK --id id", {"SHARD-01[check=nodes]": "not by LOCAL_RANK"}),
        pytest.param("drop_in --id id", {}, marks=pytest.mark.exhaustive),
        ("by_variable --arg name=RANK --id id --nodes 2 --world-size 2", {}),
        ("by_length --id id --epochs 4 --seeds 3", {"SHARD-03": "form the batches before they are dealt"}),
        ("split --id id --held-out LOADERS:other_part --world-size 1", {}),
        (
            "split --id id --held-out LOADERS:other_part --arg bound=70 --world-size 1",
            {"DATA-02": "10 of the 31 samples"},
        ),
        ("sampled --id id --evaluation --workers 0", {"SHARD-05": "counted twice, as padding"}),
        ("ours_augmented --id id --world-size 1", {"SEED-05": "workers 0 and 1"}),
        ("resumable --id id --arg fault=rank --world-size 2", {"ELASTIC-03[check=ranks]": "--fixed-size"}),
        ("resumable --id id --arg fault=ahead --world-size 1", {"CKPT-01[check=mid-epoch]": "prefetched"}),
        (
            "resumable --id id --arg fault=reset --world-size 1",
            {"CKPT-01[check=mid-epoch]": "set_epoch undoes"},
        ),
        (
            "resumable --id id --arg fault=spent --world-size 1",
            {"CKPT-02[check=epoch-end]": "an epoch is skipped"},
        ),
        (
            "resumable --id id --arg fault=twice --world-size 1",
            {"CKPT-03[check=twice]": "since the last resume"},
        ),
    ],
)
def test_nodes_seeds_validation_and_resumes(auditor, line, findings):
    done = audit(auditor, line)
    assert (done.returncode, set(done.failed)) == (int(bool(findings)), set(findings)), (
        done.stdout + done.stderr
    )
    assert_says(done.failed, findings)


def test_a_right_resume_is_tried_at_every_point(auditor):
    done = audit(auditor, "resumable --id id")
    assert (done.returncode, done.failed) == (0, {})
    points = {id.partition("=")[2][:-1] for id in done.passed if id.startswith(("CKPT", "ELASTIC"))}
    assert points == {"mid-epoch", "last-step", "epoch-end", "later-epoch", "later-epochs", "twice", "ranks"}
    assert "6 resumes" in done.stdout


def test_ranks_hash_strings_differently_as_under_torchrun(auditor):
    failed = audit(auditor, "from_a_set").failed
    assert all("when all ranks hash strings alike" in failed[id] for id in (REPEATS, "SEED-01"))
    assert "SEED-06" not in failed


def test_augmentation_with_no_id_is_neither_passed_nor_accused(auditor):
    done = audit(auditor, "augmented --workers 0")
    assert (done.returncode, done.failed) == (0, {})
    assert not {REPEATS, LOSS, IN_DATA, "SEED-03"} & set(done.passed)
    assert "give --id" in done.cases[REPEATS]["message"]
    assert "No verdict on loaders.py:augmented" in done.stdout


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("raises", "raised FileNotFoundError in the factory: no data in /nowhere"),
        (
            "sampled --id idx --workers 0",
            "The id 'idx' is not in the batch: where 'idx' should be, it has ['id',",
        ),
        ("sampeld", "has no 'sampeld'; the nearest is 'sampled'"),
        ("sampled --arg sise=3", "takes no 'sise'; the nearest is 'size'"),
        ("breaking", "needs 'how'; give it with --arg how=VALUE"),
        ("forgets_to_return", "returned NoneType, which is no iterable"),
        ("yields_nothing", "raised FileNotFoundError in the factory"),
        ("with_its_sampler", "returned a tuple that holds a loader"),
        ("only_the_dataset", "returned a dataset, which goes on past its len"),
        (f"sampled --max-batches {2**63}", "must be at least 1 and at most"),
        ("sampled --arg size", "--arg takes KEY=VALUE"),
        ("sampled --arg rank=1", "--arg cannot set rank"),
        ("sampled --id nowhere.py:ids", "There is no file nowhere.py"),
        ("sampled --world-size 0", "--world-size is 0, but must be at least 1"),
        ("sampled --world-size 3 --replicas 2", "--replicas 2 does not divide --world-size 3"),
        ("sampled --via fabric", "--via takes lightning or accelerate"),
    ],
)
def test_what_cannot_be_audited_gets_exit_2_and_the_cause(auditor, line, words):
    done = audit(auditor, line)
    assert done.returncode == 2
    assert words in done.stderr
    assert "Traceback" not in done.stderr
    assert not done.results


@pytest.mark.parametrize(
    ("subject", "words"),
    [
        ("toy.py:make", "the nearest is 'toys.py'"),
        ("toys.py", "Name the function"),
        ("runs", "no folder runs"),
    ],
)
def test_a_subject_that_is_not_there(auditor, subject, words):
    done = auditor.audit(subject)
    assert done.returncode == 2
    assert words in done.stderr


@pytest.mark.parametrize("via", ["lightning", "accelerate"])
def test_a_framework_shards_a_plain_loader_and_halves_a_sharded_one(auditor, via):
    if not find_spec(via):
        pytest.skip(f"{via} is not installed; the dev extra has it")
    done = audit(auditor, f"plain --via {via} --id id --workers 0")
    assert (done.returncode, done.failed) == (0, {}), done.stderr
    assert_says(
        done.passed, {REPEATS: "usual remainder", LOSS: "none of the 101", "SEED-03": "another order"}
    )
    done = audit(auditor, f"split_by_hand --via {via} --workers 0")
    assert (done.returncode, set(done.failed)) == (1, {LOSS})
    assert "sharded twice" in done.failed[LOSS]


def test_a_lightning_data_module(auditor):
    if not find_spec("lightning"):
        pytest.skip("lightning is not installed; the dev extra has it")
    done = audit(auditor, "data_module --via lightning --workers 1")
    assert (done.returncode, done.failed) == (0, {}), done.stderr
    assert_says(done.passed, {REPEATS: "no repeats", "SEED-03": "which Lightning calls"})


def test_in_an_interpreter_of_the_users(auditor):
    auditor.write(
        "train.py",
        "def make(rank, world_size):\n    return [[2 * i, 2 * i + 1] for i in range(rank, 20, world_size)]\n",
    )
    auditor.env["PYTHONHASHSEED"] = "1"
    done = auditor.run("audit", "train.py:make", "--python", sys.executable, "--samples", "40")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "run 1 of 2: epoch 0" in done.stderr
    assert auditor.outcomes("train.py_make")[LOSS] == "pass"


def every_rank_reads_everything():
    return [[f"line {i}", f"row {i}"] for i in range(30)]


def test_an_interrupted_audit_judges_what_it_has_read(auditor, monkeypatch):
    def interrupt(latest):
        if len(latest) == 2 and min(event.steps for event in latest) > 4:
            raise KeyboardInterrupt
        return ""

    monkeypatch.setattr(runs, "_how_far", interrupt)
    done = audit(auditor, "stream --arg fault=endless --id id --workers 0")
    assert (done.returncode, done.failed, done.results[0]["complete"]) == (130, {}, False)
    assert "SHARD-11" in done.passed


def test_one_call_in_a_test_raises_the_findings():
    with pytest.raises(AssertionError, match="SHARD-01: no sharding"):
        loaderproof.assert_sound(every_rank_reads_everything)
    with pytest.raises(ValueError, match="define it at the top of a file"):
        loaderproof.assert_sound(lambda rank: [rank])


def test_the_memory_benchmark_runs(auditor, monkeypatch, capsys):
    def run_here(commands):
        for flag, text, *arguments in commands:
            if flag == "-c":
                exec(text, {})
            else:
                assert auditor.audit(*arguments[1:]).returncode == 0
        return len(commands)

    assert audit_memory._peak_mb([["-c", "pass"]]) >= 0
    monkeypatch.setattr(audit_memory, "_peak_mb", run_here)
    monkeypatch.setattr(audit_memory, "_WORKERS", 0)
    audit_memory.main(50, ["--workers", "0"])
    assert "Above the loader's own memory: -1 MB" in capsys.readouterr().out


def test_the_manual_shows_what_its_audit_prints(auditor):
    (block,) = (block for block in blocks("docs/audit.md", "console") if "loaderproof audit" in block)
    command, *shown = block.splitlines()
    done = auditor.call(*shlex.split(command)[2:])
    assert done.returncode == 1
    assert "Likely fix" in (auditor.folder / "results/report.md").read_text()
    assert "your loop must too" in (auditor.folder / "results/index.html").read_text()
    printed = done.stdout.splitlines()
    assert [line for line in shown if line not in printed and line != "..."] == []


def test_the_manuals_commands_and_test_run(auditor, monkeypatch):
    lines = [line for block in blocks("docs/audit.md", "sh") for line in block.splitlines()]
    commands = [shlex.split(line) for line in lines if line.startswith("loaderproof audit examples/")]
    assert commands
    for command in commands:
        assert auditor.audit(*command[2:]).returncode == 0
    (snippet,) = (block for block in blocks("docs/audit.md", "python") if "assert_sound" in block)
    monkeypatch.chdir(ROOT)
    exec(snippet + "\ntest_loader()", {})
