"""`loaderproof.record`, its files, and the audit of a folder."""

import contextlib
import itertools
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

import loaderproof
from loaderproof._remote.audit.recording import log
from loaderproof_bench import audit_scale, record_cost
from tests.docs.manual import blocks

ROOT = Path(__file__).parents[2]
SAMPLE = Path(__file__).parent / "samples" / "1"
DATA = [{"id": i, "x": torch.tensor([float(i)])} for i in range(99)]
REPEATS, LOSS = "SHARD-01[check=repeats]", "SHARD-01[check=loss]"


def sharded(rank, data=DATA, shuffle=True, ranks=2):
    return DataLoader(data, 8, sampler=DistributedSampler(data, ranks, rank, shuffle=shuffle))


def read(loader, epochs, most=None, set_epoch=True):
    for number in epochs:
        if set_epoch:
            loader.sampler.set_epoch(number)
        list(itertools.islice(loader, most))


def ranks(size=2, restart=0):
    """Plays the ranks of a job in turn."""
    for rank in range(size):
        variables = {"RANK": rank, "WORLD_SIZE": size, "TORCHELASTIC_RESTART_COUNT": restart}
        with mock.patch.dict(os.environ, {name: str(value) for name, value in variables.items()}):
            yield rank


@pytest.fixture
def folder(auditor):
    return auditor.folder / "records"


def test_the_manuals_snippet(auditor, folder):
    (snippet,) = (block for block in blocks("docs/audit.md", "python") if "loaderproof.record" in block)
    with contextlib.chdir(auditor.folder):
        names = {"loader": DataLoader(DATA, 8)}
        exec(snippet, names)
    list(names["loader"])
    loaderproof.assert_sound(folder, samples=99)


@pytest.mark.parametrize("id", ["id", None])
def test_a_right_job_with_peeks_validation_and_a_restart(auditor, folder, id):
    for restart, epochs in enumerate(([0, 1], [1, 2, 3])):
        for rank in ranks(restart=restart):
            loaders = sharded(rank), sharded(rank, DATA[:32], shuffle=False)
            train, validation = (loaderproof.record(loader, folder, id) for loader in loaders)
            if rank == 0:
                next(iter(train))
            for number in epochs:
                read(train, [number], most=3 + rank if number == epochs[-1] else None)
                list(validation)
    done = auditor.audit(folder)
    assert (done.returncode, done.failed) == (0, {})
    assert len(done.results) == 2
    outcomes = [{case["id"]: case["outcome"] for case in result["cases"]} for result in done.results]
    assert any(each[REPEATS] == each.get("SEED-03") == each["SHARD-03"] == "pass" for each in outcomes)


@pytest.mark.parametrize(
    "share", [lambda rank: DATA[:33], lambda rank: DATA[rank:33:2]], ids=["all", "exact"]
)
def test_validation_is_not_held_to_the_rules_of_training(auditor, folder, share):
    for rank in ranks():
        read(loaderproof.record(sharded(rank), folder, "id"), range(2))
        list(loaderproof.record(DataLoader(share(rank), 8), folder, "id"))
    done = auditor.audit(folder, "--samples", 99)
    assert done.returncode == 0
    assert "which --evaluation demands" in done.stdout or "harmless in evaluation" in done.stdout
    assert "none of the 99 samples that --samples names is lost" in done.stdout


@pytest.mark.parametrize(("most", "outcome"), [(2, "pass"), (None, "not_run")])
def test_a_look_at_the_data_after_training_is_no_epoch(auditor, folder, most, outcome):
    for rank in ranks():
        read(loader := loaderproof.record(sharded(rank), folder, "id"), range(2))
        read(loader, [1], most)
    assert auditor.audit(folder).cases["SEED-03"]["outcome"] == outcome


def test_a_pass_of_one_rank_before_training_is_no_epoch(auditor, folder):
    for rank in ranks():
        read(loaderproof.record(sharded(rank), folder, "id"), [0] * (rank == 0) + [0, 1])
    done = auditor.audit(folder)
    assert (done.returncode, done.cases["SEED-03"]["outcome"]) == (0, "pass")


def test_a_loader_that_is_built_and_wrapped_for_each_epoch(auditor, folder):
    for rank in ranks():
        for _ in range(2):
            list(loaderproof.record(sharded(rank), folder))
    assert list(auditor.audit(folder).failed) == ["SEED-03"]


@pytest.mark.parametrize("id", ["id", None])
def test_a_job_with_no_sampler(auditor, folder, id):
    for _ in ranks():
        list(loaderproof.record(DataLoader(DATA, 8, shuffle=True), folder, id))
    assert "no sharding" in auditor.audit(folder).failed[REPEATS]


def test_a_job_that_hangs_in_an_extra_step(auditor, folder):
    for rank in ranks():
        batches = [[100 * rank + step] for step in range(5 + 3 * rank)]
        list(itertools.islice(loaderproof.record(iter(batches), folder, name="train"), 6))
    assert "5 and 6 steps" in auditor.audit(folder).failed["SHARD-03"]


def test_epochs_that_are_left_early_show_their_order_and_no_loss(auditor, folder):
    for rank in ranks():
        read(loaderproof.record(sharded(rank), folder, "id"), range(3), most=4, set_epoch=False)
    done = auditor.audit(folder, "--samples", 99)
    assert list(done.failed) == ["SEED-03"]
    assert done.cases[LOSS]["outcome"] == "not_run"


def test_a_resume_in_mid_epoch_on_more_ranks_loses_nothing(auditor, folder):
    class Resumed(DistributedSampler):
        def __iter__(self):
            return itertools.islice(super().__iter__(), 16 * (self.epoch == 1), None)

    for rank in ranks():
        read(loader := loaderproof.record(sharded(rank), folder, "id", name="train"), [0])
        read(loader, [1], most=3)
    for rank in ranks(3, restart=1):
        loader = DataLoader(DATA, 8, sampler=Resumed(DATA, 3, rank))
        read(loaderproof.record(loader, folder, "id", name="train"), [1, 2])
    done = auditor.audit(folder, "--samples", 99)
    assert (done.returncode, done.failed) == (0, {})
    assert {LOSS, "ELASTIC-03[check=start-2]"} <= set(done.passed)


def test_a_rank_that_has_written_nothing_is_not_taken_for_sound(auditor, folder):
    for rank in ranks():
        read(loaderproof.record(sharded(rank), folder, "id"), range(2 * (rank == 0)))
    assert "only 1 of 2 ranks" in auditor.audit(folder).cases[REPEATS]["message"]
    with pytest.raises(AssertionError, match="repeats could not be checked"):
        loaderproof.assert_sound(folder)


def test_a_dataloader_stays_one(folder):
    loader = sharded(0)
    recorded = loaderproof.record(loader, folder, "id")
    assert isinstance(recorded, DataLoader)
    assert (len(recorded), recorded.sampler, recorded.batch_size) == (7, loader.sampler, 8)
    rebuilt = type(recorded)(DATA, 50)  # as Lightning does, to put its sampler in
    assert [len(batch["id"]) for batch in rebuilt] == [50, 49]
    assert len(list(pickle.loads(pickle.dumps(recorded)))) == 7
    (file,) = folder.iterdir()
    assert file.read_text().count('{"end"') == 2


def test_any_other_loader_keeps_what_it_offers(folder):
    class Own:
        epoch = None

        def __iter__(self):
            return iter([[1], [2]])

        def __bool__(self):
            return False

        def __enter__(self):
            return self

        def __exit__(self, *exc_info):
            self.closed = True

        def set_epoch(self, epoch):
            self.epoch = epoch

        def state_dict(self):
            return {"epoch": self.epoch}

    loader = Own()
    with loaderproof.record(loader, folder) as recorded:
        recorded.set_epoch(3)
        recorded.note = "kept"
        assert (list(recorded), recorded.state_dict(), recorded.epoch) == ([[1], [2]], {"epoch": 3}, 3)
        assert not hasattr(recorded, "__len__")
        assert not recorded
    assert (loader.note, loader.closed) == ("kept", True)
    generator = loaderproof.record(([n] for n in range(3)), folder)
    assert (next(generator), list(generator)) == ([0], [[1], [2]])


def test_a_wrong_id_raises_at_once_but_a_full_disk_ends_no_job(folder):
    with pytest.raises(ValueError, match="'idx' is not in the batch"):
        next(iter(loaderproof.record(sharded(0), folder, "idx")))
    batches = iter(loaderproof.record(sharded(0), folder, "id"))
    next(batches)
    with mock.patch.object(log.Log, "batch", side_effect=OSError(28, "No space left on device")):  # noqa: SIM117
        with pytest.warns(UserWarning, match="No space left"):
            assert len(list(batches)) == 6


def test_importing_the_package_or_record_needs_no_torch():
    script = (
        "import sys, loaderproof\n"
        "assert 'numpy' not in sys.modules\n"
        "loaderproof.record\n"
        "assert not {'torch', 'pydantic', 'rich', 'psutil', 'pytest'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_benchmark_runs(tmp_path, capsys):
    record_cost.main(str(tmp_path), batches=3, rounds=1)
    assert len(capsys.readouterr().out.splitlines()) == 5


@pytest.fixture
def stored(folder):
    shutil.copytree(SAMPLE, folder)
    return folder / "train.rank1.restart0.jsonl"


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data,
        lambda data: data[:-20],
        lambda data: data + b"\0" * 100,
        lambda data: data.replace(b"\n", b"\r\n\r\n"),
        lambda data: data.decode().encode("utf-16"),
        lambda data: data + b'{"later": 1}\n',
    ],
    ids=["as stored", "cut", "padded by a crash", "blank lines", "UTF-16", "a newer kind of line"],
)
def test_the_first_version_of_the_format(auditor, stored, change):
    stored.write_bytes(change(stored.read_bytes()))
    done = auditor.audit(stored.parent, "--samples", 23)
    assert list(done.failed) == ["SEED-03"]
    assert "1 sample repeated to even out the ranks, namely 'n" in done.passed[REPEATS]
    assert LOSS in done.passed


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"schema":1', '"schema":3', "has schema 3, newer than 2"),
        ('"format":"loaderproof record",', "", "is not a file of loaderproof.record"),
    ],
)
def test_a_foreign_or_newer_record_is_refused(auditor, stored, old, new, words):
    stored.write_text(stored.read_text().replace(old, new))
    done = auditor.audit(stored.parent)
    assert done.returncode == 2
    assert f"{stored}: " in done.stderr
    assert words in done.stderr


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"rank":1', '"rank":2', "is damaged at line 1 (there is no rank 2 among 2)"),
        ('"len":3', '"len":"three"', "is damaged at line 2 (len: "),
        ('{"end":0}', '{"end":0', "is damaged at line 6 (it is not JSON)"),
        ('{"end":0}', "[7,[1]]", "is damaged at line 6 (it belongs to no open pass)"),
        ('{"end":0}', "[" * 100_000, "is damaged at line 6 (it is not JSON)"),
        ('{"end":1}\n', '{"en', "is cut short in line 11"),
    ],
    ids=range(6),
)
def test_a_damaged_record_is_judged_up_to_the_damage(auditor, stored, old, new, words):
    stored.write_text(stored.read_text().replace(old, new))
    done = auditor.audit(stored.parent)
    assert list(done.failed) == ["SEED-03"]
    assert f"Not checked: {stored} {words}" in done.stdout


def test_the_second_version_of_the_format(auditor):
    done = auditor.audit(SAMPLE.with_name("2"))
    assert list(done.failed) == ["CKPT-01[check=start-2]"]
    assert "loses 16 samples" in done.failed["CKPT-01[check=start-2]"]


@pytest.mark.parametrize(
    ("job", "failing"), [("sound", set()), ("restarted", set()), ("overlapping", {REPEATS, LOSS})]
)
def test_the_records_of_the_scale_benchmark(auditor, folder, job, failing):
    folder.mkdir()
    audit_scale.generate(folder, 10_000, 8, job)
    done = auditor.audit(folder)
    assert set(done.failed) == failing
    assert ("CKPT-01[check=start-2]" in done.passed) == (job == "restarted")


def test_a_folder_with_no_records(auditor, stored):
    assert f"try {stored.parent}" in auditor.audit(auditor.folder).stderr
    for file in stored.parent.iterdir():
        file.write_text('{"schema":1,"form')
    done = auditor.audit(stored.parent)
    assert done.returncode == 2
    assert "holds no recorded batch" in done.stderr
