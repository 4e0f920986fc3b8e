"""A second start of a watched job, judged as a restart of the first."""

import itertools
import json
import os
import random
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset, RandomSampler

from tests.audit.watched import assert_finds, start, train, verdicts

SIZE, BATCH, EPOCHS = 96, 4, 3


class Sampler:
    """Skips `done` samples of all ranks together, so that it can resume on any number of them."""

    def __init__(self, rank, world_size, size):
        self.rank, self.world_size, self.size = rank, world_size, size
        self.seed = self.epoch = self.done = 0

    def __iter__(self):
        order = random.Random(f"{self.seed} {self.epoch}").sample(range(self.size), self.size)[self.done :]
        return iter((order + order[: -len(order) % self.world_size])[self.rank :: self.world_size])


class Noisy(Dataset):
    def __len__(self):
        return 32

    def __getitem__(self, index):
        return torch.rand(())


def job(save, stop, fault="", how="torch", backward=True, size=SIZE):
    """Saves after step `save` of this start and is killed after step `stop`."""

    def run(rank, world_size):
        sampler = Sampler(rank, world_size, size)
        loader, first, done, steps = DataLoader(range(size), BATCH, sampler=sampler), 0, 0, 0
        if resumed := os.path.exists("saved"):
            read = {"torch": torch.load, "json": lambda name: json.loads(Path(name).read_text())}
            first, done = read[how]("saved") if how in read else json.loads(os.read(os.open("saved", 0), 99))
            sampler.seed = int(fault == "another order" or (fault == "one rank" and rank == 1))
            wrong = {
                "from the start": 0,
                "accumulation": done // 2,
                "prefetched": done + 2 * BATCH * world_size,
            }
            done = wrong.get(fault, done)
            if done >= size and fault != "spent":
                first, done = first + (fault != "epoch again") + (fault == "epoch skipped"), 0
            elif fault == "next epoch":
                first, done = first + 1, 0
            first += fault == "spent"
        for epoch in range(first, EPOCHS + (fault == "epoch skipped")):
            sampler.epoch = epoch - first * (fault == "epoch forgotten")
            sampler.done = 0 if fault == "discards" else done
            position = 0 if fault == "since the resume" else sampler.done
            for _ in loader:
                position += BATCH * world_size
                if fault == "discards" and position <= done:
                    continue
                if backward:
                    train()
                if (steps := steps + 1) == save and rank == 0:
                    if how == "torch":
                        torch.save([epoch, position], "saved")
                    else:
                        Path("saved").write_text(json.dumps([epoch, position]))
                if steps == stop:
                    return
            done = done if resumed and fault == "skips always" else 0

    return run


@pytest.mark.parametrize("seed", range(10))
def test_no_right_restart_is_accused(tmp_path, seed):
    rng = random.Random(seed)
    style = {
        "how": rng.choice(["torch", "json", "unseen"]),
        "backward": rng.random() < 0.7,
        "size": rng.choice([96, 101]),
    }
    for _ in range(2):
        save = rng.choice([rng.randint(1, 12), 12])
        start(tmp_path, job(save, save + rng.randint(0, 6), **style), rng.choice([2, 2, 3]))
    start(tmp_path, job(None, None, **style))
    assert_finds(tmp_path, {})


@pytest.mark.parametrize(("fault", "how"), [("", "torch"), ("", "json"), ("discards", "torch")])
def test_work_since_the_checkpoint_is_redone_by_right(tmp_path, fault, how):
    start(tmp_path, job(16, 19, fault, how))
    start(tmp_path, job(None, None, fault, how))
    assert_finds(tmp_path, {})
    assert (
        "no sample lost or repeated; 3 batches were redone on each rank, rightly"
        in verdicts(tmp_path, "pass")["CKPT-01"]
    )


@pytest.mark.parametrize(
    ("fault", "save", "id", "words"),
    [
        ("from the start", 16, "CKPT-01", "it begins the epoch again"),
        ("accumulation", 20, "CKPT-01", "gradient accumulation"),
        ("prefetched", 17, "CKPT-01", "loses 16 samples"),
        ("another order", 18, "CKPT-01", "it goes on in another order"),
        ("one rank", 18, "CKPT-01", "rank 0 goes on with new samples, but rank 1 does not"),
        ("next epoch", 16, "CKPT-01", "goes on with the next epoch and loses 64 samples"),
        ("epoch forgotten", 16, "CKPT-01", "in the order of an earlier epoch"),
        ("epoch forgotten", 24, "CKPT-04", "replays the order of start 1, epoch 0"),
        ("skips always", 16, "CKPT-04", "skipped in later epochs too"),
        ("spent", 12, "CKPT-02", "an epoch is skipped"),
        ("epoch again", 12, "CKPT-02", "trains on that epoch again"),
        ("epoch skipped", 12, "CKPT-02", "skips 1 epoch"),
    ],
)
def test_a_wrong_restart_fails_for_its_own_cause(tmp_path, fault, save, id, words):
    start(tmp_path, job(save, save + 1, fault))
    start(tmp_path, job(None, 12 if fault == "spent" else None, fault))
    found = verdicts(tmp_path)
    assert words in found.get(id, found)
    assert all(found[id].partition(". ")[2] in text for text in found.values())


def test_a_second_resume_that_forgets_the_first(tmp_path):
    for save, stop in ((3, 4), (4, 5), (None, None)):
        start(tmp_path, job(save, stop, "since the resume"))
    assert_finds(tmp_path, {"CKPT-03": "only the batches since the last resume"})


@pytest.mark.parametrize(
    ("fault", "style", "words"),
    [
        ("accumulation", {"how": "unseen"}, "4 batches were redone on each rank; no checkpoint was seen"),
        ("from the start", {"backward": False}, "right only if the loop discards them"),
    ],
)
def test_what_may_be_right_is_not_checked(tmp_path, fault, style, words):
    for save in (8, None):
        start(tmp_path, job(save, save, fault, **style))
    assert_finds(tmp_path, {})
    assert words in verdicts(tmp_path, "not_run")["CKPT-01"]


def test_loss_shows_with_no_checkpoint_seen_but_not_in_a_damaged_record(tmp_path):
    for save in (4, None):
        start(tmp_path, job(save, save, "prefetched", "unseen"))
    assert_finds(tmp_path, {"CKPT-01": "loses 16 samples"})
    file = next(tmp_path.glob("records/*rank1.restart0.jsonl"))
    file.write_bytes(file.read_bytes()[:-5])
    assert_finds(tmp_path, {})
    assert "part of their records is missing" in verdicts(tmp_path, "not_run")["CKPT-01"]


def test_a_stream_whose_only_whole_epochs_are_short(tmp_path):
    class Stream(IterableDataset):
        epoch = skip = 0

        def __iter__(self):
            return ({"id": id} for id in random.Random(self.epoch).sample(range(SIZE), SIZE)[self.skip :])

    def run(rank, world_size):
        loader = DataLoader(stream := Stream(), BATCH)
        stream.skip = torch.load("saved") if os.path.exists("saved") else 0
        for stream.epoch in range(EPOCHS):
            for step, _ in enumerate(loader, 1):
                train()
                if step == 9 and not stream.skip:
                    return torch.save(step * BATCH, "saved")
        return None

    start(tmp_path, run, 1)
    start(tmp_path, run, 1)
    assert_finds(tmp_path, {"CKPT-04": "loses 36 of its 96 samples"})


class Endless(IterableDataset):
    def __init__(self, rank, skip, packed):
        self.rank, self.skip, self.packed = rank, skip, packed

    def __iter__(self):
        for id in itertools.count(2 * self.skip + self.rank, 2):
            yield (
                {"input_ids": torch.tensor(random.Random(id).choices(range(999), k=64))}
                if self.packed
                else {"id": id}
            )


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("skip", "expected"),
    [(10, {}), (0, {"CKPT-01": "begins the epoch again"}), (12, {"CKPT-01": "skips ahead"})],
)
def test_an_endless_stream(tmp_path, packed, skip, expected):
    def run(rank, world_size):
        resumed = os.path.exists("saved") and torch.load("saved")
        loader = DataLoader(Endless(rank, BATCH * skip * resumed, packed), BATCH)
        for step, _ in enumerate(itertools.islice(loader, 15), 1):
            train()
            if step == 10 and not (rank or resumed):
                torch.save(True, "saved")

    start(tmp_path, run)
    start(tmp_path, run)
    assert_finds(tmp_path, expected)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("restores", [True, False])
def test_a_restart_must_not_draw_the_first_epochs_numbers_again(tmp_path, workers, labelled, restores):
    def run(rank, world_size):
        torch.manual_seed(0)
        first, state = torch.load("saved") if os.path.exists("saved") else (0, None)
        if restores and first:
            torch.set_rng_state(state)
        order = torch.Generator().manual_seed(first)
        sampler = DistributedSampler(Noisy(), 1, 0) if labelled else RandomSampler(Noisy(), generator=order)
        loader = DataLoader(Noisy(), 8, sampler=sampler, num_workers=workers)
        for epoch in range(first, first + 2):
            if labelled:
                sampler.set_epoch(epoch)
            for _ in loader:
                train()
            torch.save((epoch + 1, torch.get_rng_state()), "saved")

    for _ in range(2):
        start(tmp_path, run, ranks=1)
    assert_finds(tmp_path, {} if restores else {"SEED-05": "each start seeds the generator alike"})


@pytest.mark.parametrize("workers", [0, 2])
def test_a_generator_that_is_restored_after_the_first_batch_helps_only_without_workers(tmp_path, workers):
    def run(rank, world_size):
        torch.manual_seed(0)
        first, done, state = torch.load("saved") if os.path.exists("saved") else (0, 0, None)
        sampler = Sampler(rank, world_size, len(Noisy()))
        loader = DataLoader(Noisy(), BATCH, sampler=sampler, num_workers=workers)
        for epoch in range(first, EPOCHS):
            sampler.epoch, sampler.done = epoch, done * (epoch == first)
            for step, _ in enumerate(loader, 1):
                if state is not None and (epoch, step) == (first, 1):
                    torch.set_rng_state(state)
                train()
                if state is None and (epoch, step) == (1, 3):
                    torch.save((epoch, step * BATCH, torch.get_rng_state()), "saved")
                    return

    for _ in range(2):
        start(tmp_path, run, ranks=1)
    assert_finds(tmp_path, {"SEED-05": "each start seeds the generator alike"} if workers else {})
    assert workers or "unless the job restores" in verdicts(tmp_path, "not_run")["SEED-05"]
