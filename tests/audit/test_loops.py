"""What a watched job's loop does with its loaders, and loaders that hide their indices."""

import contextlib
import itertools
import random
import shutil

import numpy as np
import pytest
import torch
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, IterableDataset, RandomSampler, Sampler, Subset

import dataloader2
from loaderproof._audit.command import check_folder
from loaderproof._audit.data import no_progress
from loaderproof._audit.options import Options
from loaderproof._remote.audit.watching import hooks, roles
from tests.audit import test_restarts
from tests.audit.test_everyday_jobs import DATA, fit, sampled, watched
from tests.audit.test_watch import Augmented
from tests.audit.watched import assert_finds, start, start_together, train, verdicts


def audited(folder):
    return {each.data.recorded: each for each in check_folder(folder / "records", Options(), no_progress)}


def steps(batches, most=30):
    for _ in itertools.islice(batches, most):
        train()


def anew(loader):
    while True:
        yield next(iter(loader))


def forever(loader):
    while True:
        yield from loader


class Continuing(IterableDataset):
    def __init__(self):
        self.ids = (id for lap in itertools.count() for id in random.Random(lap).sample(range(80), 80))

    def __iter__(self):
        return ({"id": id} for id in self.ids)


def limited(loader):
    for _ in range(3):
        steps(loader, 4)


def peeking_at_validation():
    validation = DataLoader(Subset(DATA, range(80, 100)), 10, True)
    for step, _ in enumerate(itertools.islice(forever(DataLoader(Subset(DATA, range(80)), 8, True)), 30)):
        train()
        if step % 3 == 2:
            next(iter(validation))


def beside(second):
    return lambda: steps(
        zip(second(DataLoader(Augmented(), 16, True)), DataLoader(DATA, 5, True), strict=False)
    )


ANEW, CYCLE = {"CORE-01": "Make the iterator once"}, {"SEED-03": "itertools.cycle"}
LOOPS = {
    "a new iterator at each step": (lambda: steps(anew(DataLoader(DATA, 10, True))), ANEW),
    "the same, unshuffled": (lambda: steps(anew(DataLoader(DATA, 10))), ANEW),
    "the same, beside another loader": (beside(anew), ANEW),
    "the same, of a stream that goes on": (lambda: steps(anew(DataLoader(Continuing(), 8))), {}),
    "the same, for validation": (peeking_at_validation, {}),
    "only the first batches": (lambda: limited(DataLoader(DATA, 10)), {"CORE-01": "never trained on"}),
    "the same, shuffled": (lambda: limited(DataLoader(DATA, 10, True)), {}),
    "cycle": (lambda: steps(itertools.cycle(DataLoader(DATA, 10, True))), CYCLE),
    "cycle beside another loader": (beside(itertools.cycle), CYCLE),
    "cycle of augmented samples": (
        lambda: steps(itertools.cycle(DataLoader(Augmented(), 8))),
        {"SEED-05": "itertools.cycle"},
    ),
    "cycle of fixed batches": (lambda: steps(itertools.cycle(DataLoader(DATA, 10))), {}),
    "cycle that never comes round": (
        lambda: steps(zip(itertools.cycle(DataLoader(DATA, 10, True)), range(10), strict=False)),
        {},
    ),
    "a generator in its place": (beside(forever), {}),
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_that_misuses_a_sound_loader(tmp_path, loop):
    run, expected = LOOPS[loop]
    watched(tmp_path, run)
    assert_finds(tmp_path, expected)


def grad():
    torch.autograd.grad(weight := torch.ones((), requires_grad=True), weight)


@pytest.mark.parametrize(
    ("training", "validating"), [(grad, int), (train, grad), (lambda: (grad(), train()), grad)]
)
def test_autograd_grad_trains_only_in_a_job_with_no_backward(tmp_path, training, validating):
    def job():
        loaders = {validating: sampled(range(70, 100)), training: sampled(range(80))}
        for step in [validating, training] * 2 + [validating]:
            for _ in loaders[step]:
                step()

    watched(tmp_path, job)
    assert_finds(tmp_path, {"DATA-02": "10 of the 30 samples of eval"})


class Chosen(Sampler):
    def __init__(self, indices):
        self.indices = indices

    def __iter__(self):
        return iter(random.sample(self.indices, len(self.indices)))


@pytest.mark.parametrize("leak", [pytest.param(0, marks=pytest.mark.exhaustive), 5])
@pytest.mark.parametrize("make", [sampled, lambda indices: DataLoader(DATA, 10, sampler=Chosen(indices))])
def test_folds_that_samplers_choose_keep_their_validation(tmp_path, make, leak):
    def job():
        for fold in range(4):
            held = list(range(fold, 100, 4))
            fit(make([i for i in range(100) if i not in held[leak * (fold == 2) :]]), make(held))

    watched(tmp_path, job)
    assert sum(name.startswith("eval") for name in audited(tmp_path)) == 4
    assert ("5 of the 25 samples of eval-3" in verdicts(tmp_path).get("DATA-02", "")) == bool(leak)
    assert set(verdicts(tmp_path)) <= ({"DATA-02"} if leak else set())


@pytest.mark.parametrize("sizes", [(20, 40, 60, 80), (80, 60, 40, 20)])
@pytest.mark.parametrize("late", [0, 1])
def test_a_dataset_that_changes_between_epochs(tmp_path, sizes, late):
    """It saves after 2 steps of epoch 2, and goes on `late` steps after that."""

    def job(resumed):
        labelled = Subset(DATA, [])
        loader = DataLoader(labelled, 5, sampler=(order := test_restarts.Sampler(0, 1, 0)))
        if resumed:
            torch.load("saved")
        for epoch in range(2 * resumed, 4):
            labelled.indices, order.size, order.epoch = list(range(sizes[epoch])), sizes[epoch], epoch
            order.done = 5 * (2 + late) * (resumed and epoch == 2)
            for step, _ in enumerate(loader, 1):
                train()
                if (resumed, epoch, step) == (False, 2, 2):
                    return torch.save(epoch, "saved")
            list(DataLoader(Subset(DATA, range(max(sizes[: epoch + 1]), 100)), 10))
        return None

    for resumed in (False, True):
        watched(tmp_path, lambda resumed=resumed: job(resumed))
    assert_finds(tmp_path, {"CKPT-01": "loses 5 samples"} if late else {})


def subclass(change):
    class Own(DataLoader):
        def __iter__(self):
            yield from change(super().__iter__())

    return Own


def ahead(batches):
    held = [next(batches)[0] + 1]
    for (batch,) in batches:
        held.append(batch + 1)
        yield held.pop(0)
    yield from held


SUBCLASSES = {
    "moves a batch ahead": (ahead, set()),
    "splits": (lambda batches: (half for (batch,) in batches for half in batch.chunk(2)), set()),
    "two views": (lambda batches: (torch.cat([batch, -batch]) for (batch,) in batches), set()),
    "buffers": (lambda batches: reversed(list(batches)), set()),
    "filters": (lambda batches: (batch[batch[:, 0] > 100] for (batch,) in batches), {"loss"}),
    "echoes": (lambda batches: (batch for batch in batches for _ in "ab"), {"repeats"}),
    "skips": (lambda batches: (batch.clone() for (batch,) in itertools.islice(batches, 3, None)), {"loss"}),
}


@pytest.mark.parametrize("name", SUBCLASSES)
def test_a_subclass_is_judged_by_what_it_delivers(tmp_path, name):
    change, expected = SUBCLASSES[name]
    watched(tmp_path, lambda: fit(subclass(change)(DATA, 10, True)))
    (found,) = audited(tmp_path).values()
    assert (found.data.by, found.data.problems) == ("index", [])
    assert {each.check for each in found.having("fail") if each.requirement == "CORE-01"} == expected


def test_a_subclass_that_takes_its_ranks_part_of_each_batch(tmp_path):
    def job(rank, world_size):
        own = subclass(lambda batches: (batch[rank::world_size] for (batch,) in batches))
        fit(own(DATA, 10, True, generator=torch.Generator().manual_seed(0)))

    start(tmp_path, job)
    assert_finds(tmp_path, {})
    assert "none of the 100 samples" in verdicts(tmp_path, "pass")["SHARD-01"]


def test_a_subclass_that_cannot_be_followed_is_not_believed(tmp_path):
    def change(batches):
        return (batch[: 10 - at % 2] + 0.5 for at, (batch,) in enumerate(batches))

    watched(tmp_path, lambda: fit(subclass(change)(DATA, 10, True)))
    assert "cannot be traced to indices; give --id" in " ".join(audited(tmp_path)["train"].unchecked)
    assert "is lost" not in verdicts(tmp_path, "pass").get("CORE-01", "")


def test_a_subclass_of_a_sampler_is_not_taken_to_resample(tmp_path):
    class Shard(RandomSampler):
        def __iter__(self):
            return iter(torch.randperm(100)[: self.num_samples].tolist())

    def job(rank, world_size):
        torch.manual_seed(rank)
        fit(DataLoader(DATA, 10, sampler=Shard(DATA, num_samples=50)))

    start(tmp_path, job)
    assert "never seed + rank" in verdicts(tmp_path)["SEED-06"]


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState, random.Random])
@pytest.mark.parametrize("seeds", [False, True])
def test_a_copied_generator_whose_samples_use_different_amounts(tmp_path, kind, seeds):
    class Clips(Augmented):
        def __getitem__(self, index):
            if seeds and hasattr(self.rng, "seed"):
                self.rng.seed(index)
            rng = np.random.default_rng(index) if seeds and not hasattr(self.rng, "seed") else self.rng
            return sum(rng.random() for _ in range(1 + 1000 * index**2 % 997))

    watched(tmp_path, lambda: fit(DataLoader(Clips(rng=kind(0)), 16, num_workers=2), epochs=1))
    assert_finds(tmp_path, {} if seeds else {"SEED-05": "workers 0 and 1 use the same random numbers"})


@pytest.mark.parametrize("loop", [pytest.param("join", marks=pytest.mark.exhaustive), "a flag", "neither"])
def test_unequal_steps_are_no_fault_where_the_loop_handles_them(tmp_path, loop):
    def job(rank, world_size):
        loader = DataLoader(Subset(DATA, [range(40), range(40, 100)][rank]), 10, True)
        model = DistributedDataParallel(torch.nn.Linear(4, 1)) if loop == "join" else None
        for _ in range(2):
            batches = iter(loader)
            with Join([model]) if model else contextlib.nullcontext():
                while True:
                    has_batch = torch.tensor((batch := next(batches, None)) is not None).long()
                    if loop == "a flag":
                        torch.distributed.all_reduce(has_batch, torch.distributed.ReduceOp.MIN)
                    if not has_batch:
                        break
                    model(batch[0]).sum().backward() if model else train()
        hooks._watcher.exiting()  # a forked process does not call it

    start_together(tmp_path, job, 2)
    assert_finds(tmp_path, {"SHARD-03": "4 and 6 steps"} if loop == "neither" else {})


def test_loaders_beyond_the_most_are_named_as_not_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(roles, "_MOST_ROLES", 2)
    watched(tmp_path, lambda: [fit(sampled(range(fold, 100, 3))) for fold in range(3)])
    assert "more than 2 different loaders" in " ".join(audited(tmp_path)["train"].unchecked)


@pytest.mark.parametrize("how", ["torch", "json"])
@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.exhaustive)])
def test_a_record_that_is_cut_at_any_line_accuses_nothing(tmp_path, monkeypatch, how, ranks):
    monkeypatch.setattr(test_restarts, "train", lambda: (train(), torch.distributed.barrier()))
    for save in (9, 9, None):
        start_together(
            tmp_path, test_restarts.job(save, save and save + 2, how=how, size=24 * ranks + 8), ranks
        )
    whole = shutil.copytree(tmp_path / "records", tmp_path / "whole")
    for file in sorted(tmp_path.glob("records/*.jsonl")):
        lines = file.read_text().splitlines(keepends=True)
        for kept in range(1, len(lines), 1 if ranks > 1 else 5):
            file.write_text("".join(lines[:kept]))
            (found,) = audited(tmp_path).values()
            assert found.having("fail") == [], (file.name, kept)
            assert "restart2" in file.name or f"{file} is cut short" in " ".join(found.unchecked)
        shutil.copy(whole / file.name, file)


def test_records_whose_end_was_lost_before_the_restart(tmp_path):
    start(tmp_path, test_restarts.job(30, 31), 1)
    (file,) = tmp_path.glob("records/*.jsonl")
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:30]))
    start(tmp_path, test_restarts.job(None, None), 1)
    assert_finds(tmp_path, {})
    assert "the end of the earlier records is missing" in verdicts(tmp_path, "not_run")["CKPT-01"]


def test_a_rank_whose_record_ends_early_is_named(tmp_path):
    start(tmp_path, test_restarts.job(None, None))
    file = next(tmp_path.glob("records/*rank1*"))
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:30]))
    assert_finds(tmp_path, {})
    assert f"{file} ends" in " ".join(audited(tmp_path)["train"].unchecked)


@pytest.mark.parametrize(("ranks", "workers"), [(1, 0), (2, 2)])
def test_from_dataset_is_known_by_index_and_gives_the_same_batches(tmp_path, ranks, workers):
    def job(rank, world_size):
        data, seen = Augmented(), []
        training = dataloader2.from_dataset(Subset(data, range(80)), 4, True, num_workers=workers, seed=0)
        validation = dataloader2.from_dataset(data, 4, sampler=range(72, 96), seed=0)
        for _ in range(2):
            seen += [(batch.tolist(), train()) for batch in training]
            seen += [batch.tolist() for batch in validation]
        with training, validation:
            return seen, training.state_dict()

    assert start_together(tmp_path, job, ranks) == start_together(tmp_path, job, ranks, watched=False)
    assert_finds(tmp_path, {"DATA-02": "8 of the 24 samples of eval"})
    assert "none of the 80 samples of the dataset is lost" in str(verdicts(tmp_path, "pass"))


@pytest.mark.parametrize("overlap", [0, 1, 16, 24])
def test_windows_of_text_that_overlap(tmp_path, overlap):
    header, footer = list(range(2000, 2030)), list(range(3000, 3030))
    documents = [header + random.Random(n).choices(range(1, 999), k=300 + n) + footer for n in range(24)]
    rows = [text[at : at + 96] for text in documents for at in range(0, len(text) - overlap, 96 - overlap)]
    loader = DataLoader(rows, 8, True, collate_fn=lambda batch: {"input_ids": batch})
    start(tmp_path, lambda *_: fit(loader, epochs=1), 1, tokens="input_ids")
    assert_finds(tmp_path, {"CORE-01": "rows overlap"} if overlap > 1 else {})
