"""Habits of real jobs that `watch` must neither disturb nor misread."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import (
    DataLoader,
    Dataset,
    DistributedSampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
)

from tests.audit.watched import assert_finds, start, train, verdicts
from tests.cli.conftest import DEADLINE

DATA = TensorDataset(torch.arange(400.0).reshape(100, 4))


def fit(loader, validation=(), epochs=2):
    for epoch in range(epochs):  # noqa: B007, since the recorder reads this name
        for _ in loader:
            train()
        list(validation)


def watched(folder, job):
    start(folder, lambda rank, world_size: job(), ranks=1)


def test_no_code_of_a_dataset_runs_before_its_workers_start(tmp_path):
    class Lazy(Dataset):
        opened = False

        @property
        def dataset(self):
            self.opened = True

        def __getattr__(self, name):
            if not name.startswith("__"):
                self.opened = True
            raise AttributeError(name)

        def __len__(self):
            return 16

        def __getitem__(self, index):
            return index

    def job():
        fit(DataLoader(data := Lazy(), 4, True, num_workers=1))
        assert not data.opened

    watched(tmp_path, job)
    assert_finds(tmp_path, {})


class Folder(Dataset):
    def __init__(self, root, numbers):
        os.makedirs(root, exist_ok=True)
        self.root, self.files = root, [f"{number}.npy" for number in numbers]
        for name in self.files:
            open(os.path.join(root, name), "w").close()

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return torch.rand(2)


class Windows(Folder):
    def __init__(self, series):
        self.series, self.files = series, np.arange(len(series) - 4)


def validating_every_third_step():
    validation = iter(DataLoader(Subset(DATA, range(60, 100)), 4))
    for _ in range(2):
        for step, _ in enumerate(DataLoader(Subset(DATA, range(72)), 8, True)):
            train()
            if step % 3 == 2:
                next(validation)


def refit():
    fit(DataLoader(Subset(DATA, range(80)), 8, True), DataLoader(Subset(DATA, range(80, 100)), 8))
    fit(DataLoader(DATA, 8, True))


def sweep():
    for _ in range(2):
        torch.manual_seed(0)
        fit(DataLoader(DATA, 10, True), epochs=3)


class Pairs(DataLoader):
    def __len__(self):
        return super().__len__() // 2

    def __iter__(self):
        batches = super().__iter__()
        for first, second in zip(batches, batches, strict=False):
            yield [torch.cat([first[0], second[0]])]


def pair(training, validation):
    return lambda: fit(DataLoader(training(), 8, True), DataLoader(validation(), 8))


def sampled(indices):
    return DataLoader(DATA, 10, sampler=SubsetRandomSampler(indices))


LEAK = {"DATA-02": "are trained on"}
JOBS = {
    "equal names in two folders": (pair(lambda: Folder("a", range(48)), lambda: Folder("b", range(16))), {}),
    "equal names in one": (pair(lambda: Folder("a", range(48)), lambda: Folder("a", range(40, 56))), LEAK),
    "equal offsets in two series": (
        pair(lambda: Windows(np.arange(52.0)), lambda: Windows(-np.arange(20.0))),
        {},
    ),
    "validation within training": (lambda: fit(sampled(range(20, 100)), sampled(range(80, 100))), LEAK),
    "validation between steps": (validating_every_third_step, LEAK),
    "a final model on all data": (refit, {}),
    "a sweep from one seed": (sweep, {}),
    "a subclass that joins batches": (lambda: fit(Pairs(DATA, 10, True)), {}),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_job_is_accused_only_of_what_it_does(tmp_path, job):
    run, expected = JOBS[job]
    watched(tmp_path, run)
    assert_finds(tmp_path, expected)


def restartable(save_first=False, off=0, stop=None, steps_a_backward=1, model=dict):
    """It saves at step 7 of epoch 1, and is killed two steps later. The restart goes on `off` steps late."""

    def job():
        resumed, trained = os.path.exists("saved.pt"), itertools.count(1)
        if resumed:
            torch.load("saved.pt")
        loader = DataLoader(DATA, 5, sampler=(sampler := DistributedSampler(DATA, 1, 0)))
        for epoch in range(resumed, 3):
            sampler.set_epoch(epoch)
            for step, _ in enumerate(loader):
                if (epoch, step) == (1, stop if resumed else 9):
                    return
                if resumed and epoch == 1 and step < 8 - save_first + off:
                    continue
                if save_first and step == 7:
                    torch.save(model(epoch=epoch), "saved.pt")
                if not next(trained) % steps_a_backward:
                    train()
                if not save_first and step == 7:
                    torch.save(model(epoch=epoch), "saved.pt")

    return job


def frozen_backbone(epoch):
    return {f"layer{n}": torch.zeros(2) for n in range(200)} | {"top": torch.full((2,), epoch)}


RESTARTS = {
    "a save before the step": ({"save_first": True}, "pass"),
    "the same, a step late": ({"save_first": True, "off": 1}, "fail"),
    "killed while it skips": ({"stop": 4}, "not_run"),
    "summed losses": ({"steps_a_backward": 4}, "pass"),
    "summed losses, resumed early": ({"steps_a_backward": 4, "off": -4}, "fail"),
    "summed losses, resumed a little early": ({"steps_a_backward": 4, "off": -3}, "not_run"),
    "a frozen backbone": ({"model": frozen_backbone, "off": -8}, "fail"),
}


@pytest.mark.parametrize("restart", RESTARTS)
def test_a_restart_is_judged_by_what_was_trained_on(tmp_path, restart):
    options, outcome = RESTARTS[restart]
    for _ in range(2):
        watched(tmp_path, restartable(**options))
    assert "CKPT-01" in verdicts(tmp_path, outcome)
    assert set(verdicts(tmp_path)) <= ({"CKPT-01"} if outcome == "fail" else set())


def test_a_signal_to_all_processes_reaches_the_job_once(tmp_path):
    script = (
        "import os, signal, sys\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])\n"
        "os.kill(watch := os.getppid(), signal.SIGSTOP)\n"
        "os.killpg(0, signal.SIGTERM)\n"
        "signal.sigwait([signal.SIGTERM])\n"
        "os.kill(watch, signal.SIGCONT)\n"
        "sys.exit(f'again: {signal.sigtimedwait([signal.SIGTERM], 1.5)}')"
    )
    done = subprocess.run(
        [sys.executable, "-m", "loaderproof", "watch", "--", sys.executable, "-c", script],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        start_new_session=True,
        timeout=DEADLINE,
    )
    assert "again: None" in done.stderr
