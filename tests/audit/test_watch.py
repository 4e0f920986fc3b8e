"""`loaderproof watch`: what it sees of a job, and that the job does not notice."""

import json
import random
import shlex
import signal
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    DistributedSampler,
    Subset,
    WeightedRandomSampler,
    random_split,
)

import dataloader2
from dataloader2 import from_dataset
from loaderproof._remote.audit.recording.log import Log
from tests.audit.watched import assert_finds, start, train, verdicts
from tests.docs.manual import blocks

FILES = [f"image{number}.jpg" for number in range(96)]


class Augmented(Dataset):
    def __init__(self, files=FILES, rng=None):
        self.files, self.rng = list(files), rng

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return torch.rand(2) if self.rng is None else self.rng.random(2)


class Crops(Dataset):
    """Its index means nothing."""

    def __len__(self):
        return 96

    def __getitem__(self, index):
        return torch.rand(2)


class Prefetching(DataLoader):
    def __iter__(self):
        held = None
        for batch in super().__iter__():
            if held is not None:
                yield held
            held = batch + 1
        yield held


def sharded(data, rank, world_size, kind=DataLoader, shuffle=True, **more):
    return kind(data, 4, sampler=DistributedSampler(data, world_size, rank, shuffle), **more)


def job(make, validation=None, epochs=2, seed=lambda rank: rank, label=lambda epoch: epoch):
    def run(rank, world_size):
        torch.manual_seed(seed(rank))
        loader = make(rank, world_size)
        for epoch in range(epochs):
            if hasattr(loader.sampler, "set_epoch"):
                loader.sampler.set_epoch(label(epoch))
            for _ in loader:
                train()
            for _ in validation(rank, world_size) if validation else ():
                pass

    return run


def halves(seed):
    return random_split(Augmented(), [72, 24], torch.Generator().manual_seed(seed))


@pytest.mark.parametrize(
    "make",
    [
        lambda *place: sharded(Augmented(), *place),
        lambda *place: sharded(Augmented(), *place, num_workers=2, persistent_workers=True),
        lambda *place: sharded(Augmented(), *place, kind=Prefetching),
        lambda *place: sharded(
            ConcatDataset([Augmented(FILES[:50]), Subset(Augmented(FILES[50:]), range(46))]), *place
        ),
        lambda rank, world_size: DataLoader(Augmented(FILES[rank::world_size]), 4, shuffle=True),
        lambda rank, world_size: DataLoader(
            Subset(Augmented(), range(rank, 96, world_size)), 4, shuffle=True
        ),
        lambda *place: sharded(torch.utils.data.TensorDataset(torch.rand(96, 3)), *place),
    ],
    ids=["plain", "persistent", "subclass", "joined", "own files", "own subset", "stand-in data"],
)
def test_samples_are_known_by_their_index_whatever_the_augmentation(tmp_path, make):
    start(tmp_path, job(make))
    assert_finds(tmp_path, {})
    passed = verdicts(tmp_path, "pass")
    assert "no repeats across ranks among 96 samples" in passed["SHARD-01"]
    assert "none of the 96 samples of the dataset is lost" in passed["SHARD-01"]
    assert {"SEED-03", "SEED-05"} <= set(passed)


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (job(lambda *_: DataLoader(Augmented(), 4, shuffle=True)), {"SHARD-01": "no sharding"}),
        (job(lambda *place: sharded(Augmented(), *place), label=lambda epoch: 0), {"SEED-03": "set_epoch"}),
        (
            job(lambda *place: sharded(Augmented(), *place), epochs=3, label=lambda epoch: max(epoch - 1, 0)),
            {"SEED-03": "lags"},
        ),
        (
            job(lambda *place: sharded(Augmented(), *place), seed=lambda rank: 0),
            {"SEED-05": "data-parallel rank"},
        ),
        (
            job(
                lambda rank, size: sharded(
                    Augmented(rng=np.random.default_rng(rank)), rank, size, num_workers=2
                ),
                epochs=1,
            ),
            {"SEED-05": "workers 0 and 1 use the same random numbers from dataset.rng"},
        ),
        (
            job(
                lambda rank, size: sharded(
                    Augmented(rng=np.random.default_rng(rank)), rank, size, num_workers=1
                )
            ),
            {"SEED-05": "epoch 0 and epoch 1 use the same"},
        ),
        (
            job(lambda rank, size: sharded(Augmented(FILES[rank::size]), rank, size)),
            {"SHARD-01": "sharded twice"},
        ),
        (
            job(lambda rank, size: sharded(Subset(Augmented(), range(rank, 96, size)), rank, size)),
            {"SHARD-01": "sharded twice"},
        ),
        (
            job(lambda rank, size: sharded(Augmented(random.Random(rank).sample(FILES, 96)), rank, size)),
            {"DATA-01": "different samples under the same indices", "SHARD-01": "sort what comes from a set"},
        ),
        (
            job(
                lambda rank, size: sharded(halves(rank)[0], rank, size),
                lambda rank, size: DataLoader(halves(rank)[1], 4),
            ),
            {"DATA-01": "different subsets", "SHARD-01": "random_split", "DATA-02": "random_split"},
        ),
        (
            job(
                lambda *place: sharded(halves(0)[0], *place),
                lambda *place: sharded(halves(1)[1], *place, shuffle=False),
            ),
            {"DATA-02": "of the 24 samples of eval are trained on"},
        ),
        (
            job(
                lambda *place: sharded(Augmented(FILES[:80]), *place),
                lambda *_: DataLoader(Augmented(FILES[70:]), 4),
            ),
            {"DATA-02": "10 of the 26 samples"},
        ),
    ],
    ids=range(12),
)
def test_a_wrong_job_fails_for_its_own_cause(tmp_path, run, expected):
    start(tmp_path, run)
    assert_finds(tmp_path, expected)


def test_shards_by_the_local_rank_on_nodes_whose_folders_are_merged(tmp_path):
    start(tmp_path, job(lambda rank, size: sharded(Augmented(), rank % 2, size), epochs=1), 4, local_size=2)
    for file in list(tmp_path.glob("records/*.jsonl")):
        (node := file.parent / f"node{json.loads(file.read_text().splitlines()[0])['rank'] // 2}").mkdir(
            exist_ok=True
        )
        file.rename(node / file.name)
    assert_finds(tmp_path, {"SHARD-01": "not by LOCAL_RANK"})


@pytest.mark.parametrize(
    ("seed", "expected"),
    [(lambda rank: rank // 2, {}), (lambda rank: rank, {"DATA-03": "agree in 0 of 12 steps"})],
)
def test_replicas_must_agree_in_content(tmp_path, seed, expected):
    start(
        tmp_path,
        job(lambda rank, size: sharded(Augmented(), rank // 2, 2), epochs=1, seed=seed),
        4,
        replicas=2,
    )
    assert_finds(tmp_path, expected)


def test_padding_in_validation_fails_only_when_asked(tmp_path):
    start(
        tmp_path,
        job(
            lambda *place: sharded(Augmented(FILES[:75]), *place),
            lambda *place: sharded(Augmented(FILES[75:]), *place, shuffle=False),
        ),
    )
    assert_finds(tmp_path, {})
    assert "none of the 21 samples of eval" in verdicts(tmp_path, "pass")["DATA-02"]
    assert_finds(tmp_path, {"SHARD-05": "1 sample of 21 counted twice"}, evaluation=True)


@pytest.mark.parametrize(
    "run",
    [
        job(lambda *_: DataLoader(Crops(), 4)),
        job(lambda *_: DataLoader(Augmented(), 4, sampler=WeightedRandomSampler([1.0] * 96, 48))),
        job(lambda *place: sharded(Augmented(), *place), lambda *_: DataLoader(Augmented(), 4)),
    ],
    ids=["an index that is ignored", "weights", "a pass over the training set"],
)
def test_what_may_be_meant_is_not_accused(tmp_path, run):
    start(tmp_path, run)
    assert_finds(tmp_path, {})


def test_each_fold_has_its_own_validation(tmp_path):
    def run(rank, world_size):
        for fold in range(3):
            own, rest = (
                Subset(Augmented(), [i for i in range(96) if (i % 3 == fold) == held])
                for held in (True, False)
            )
            for _ in DataLoader(rest, 4, shuffle=True):
                train()
            list(DataLoader(own, 4))

    start(tmp_path, run, 1)
    assert_finds(tmp_path, {})
    assert verdicts(tmp_path, "pass")["DATA-02"].count("none of the 32") == 3


def test_the_reference_is_seen_across_a_restart(tmp_path):
    def run(rank, world_size):
        loader = from_dataset([{"id": i} for i in range(96)], 4, shuffle=True, seed=0)
        if resumed := Path("state").exists():
            loader.load_state_dict(json.loads(Path("state").read_text()))
        for step, _ in enumerate(loader):
            if step == 5 and not resumed:
                Path("state").write_text(json.dumps(loader.state_dict()))
            if step == 7 and not resumed:
                return
        list(loader)

    start(tmp_path, run, 1)
    start(tmp_path, run, 1)
    assert "no sample lost or repeated; 2 batches were redone" in verdicts(tmp_path, "pass")["CKPT-01"]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("library", ["dataloader2", pytest.param("torchdata", marks=pytest.mark.exhaustive)])
def test_a_subclass_with_a_state_is_known_by_index_across_a_restart(tmp_path, library, workers):
    kind = (
        dataloader2.DataLoader
        if library == "dataloader2"
        else pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    )

    def run(rank, world_size):
        torch.manual_seed(rank)
        # The hooks come after the import here, so they see only a class that is made now.
        loader = sharded(Augmented(), rank, world_size, type("Own", (kind,), {}), num_workers=workers)
        if resumed := (saved := Path(f"state{rank}")).exists():
            loader.load_state_dict(torch.load(saved, weights_only=False))
        for step, _ in enumerate(loader):
            train()
            if step == 4 and not resumed:
                torch.save(loader.state_dict(), saved)
            if step == 6 and not resumed:
                return

    start(tmp_path, run, 1)
    start(tmp_path, run, 1)
    assert_finds(tmp_path, {})
    assert "no sample lost or repeated; 2 batches were redone" in verdicts(tmp_path, "pass")["CKPT-01"]


def test_a_job_gets_the_same_batches_and_random_numbers_even_if_recording_fails(tmp_path, capfd):
    def seen():
        torch.manual_seed(0)
        settings = locals()
        loader = DataLoader(Augmented(), 4, shuffle=True)
        batches = [batch.tolist() for epoch in range(2) for batch in loader]
        return repr([batches, torch.rand(1), list(settings)])

    def run(rank, world_size):
        Path("working").write_text(seen())
        with mock.patch.object(Log, "_append", side_effect=OSError(28, "No space left on device")):
            Path("failing").write_text(seen())

    start(tmp_path, run, 1)
    assert (tmp_path / "working").read_text() == (tmp_path / "failing").read_text() == seen()
    assert capfd.readouterr().err.count("No space left on device). Training goes on") == 1


def test_the_readme_shows_what_watch_prints(auditor):
    (block,) = (block for block in blocks("README.md", "console") if "loaderproof watch" in block)
    command, *shown = block.splitlines()
    words = shlex.split(command)[2:]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    auditor.env["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    done = auditor.call(*words[: words.index("torchrun")], *launcher, *words[words.index("torchrun") + 1 :])
    assert done.returncode == 1, done.stdout + done.stderr
    assert [line for line in shown if line not in done.stdout.splitlines() and line != "..."] == []
    page = (auditor.folder / "results/index.html").read_text()
    assert (
        page.index("results:train fails SEED-03.")
        < page.index("Likely fix")
        < page.index("Outside this audit")
        < page.index("<table")
    )
    assert auditor.audit("results").returncode == 1


def test_output_signals_and_the_users_sitecustomize_pass_through(auditor):
    auditor.write("site/sitecustomize.py", "print('customised')")
    auditor.env["PYTHONPATH"] = str(auditor.folder / "site")
    script = (
        "import signal, sys\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])\n"
        "open('ready', 'w')\n"
        "sys.exit(f'got signal {signal.sigwait([signal.SIGTERM])}')"
    )
    process = auditor.start("watch", "--", sys.executable, "-c", script)
    auditor.wait_for("ready", process)
    process.send_signal(signal.SIGTERM)
    done = auditor.finish(process)
    assert (done.returncode, done.stdout.count("customised")) == (130, 2)
    assert "got signal 15" in done.stderr


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["true"], "No loader delivered a batch"),
        (["false"], "The job exited with code 1"),
        (["nowhere"], "Cannot run 'nowhere'"),
    ],
)
def test_a_job_that_shows_nothing_does_not_pass(auditor, command, words):
    done = auditor.call("watch", "--", *command)
    assert done.returncode == 2
    assert words in done.stdout + done.stderr


def test_strict_fails_what_could_not_be_checked(auditor):
    start(auditor.folder, job(lambda *place: sharded(Augmented(), *place), epochs=1))
    done = auditor.audit("records")
    assert (
        done.returncode,
        "Not checked: SEED-03: no start of the job has recorded two epochs" in done.stdout,
    ) == (0, True)
    done = auditor.audit("records", "--strict")
    assert (done.returncode, set(done.failed)) == (1, {"CORE-04", "SEED-03"})
    (auditor.folder / "longer").mkdir()
    start(auditor.folder / "longer", job(lambda *place: sharded(Augmented(), *place)))
    assert auditor.audit("longer", "--strict").returncode == 0
