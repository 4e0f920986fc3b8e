"""Lightning, Accelerate and the transformers Trainer, each run for real as docs/dataloader.md describes."""

import copy
import os
from itertools import islice

import lightning
import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch import nn

from dataloader2 import DataLoader
from tests.docs.manual import blocks
from tests.dropin import data
from tests.reference.helpers import on_ranks

pytestmark = pytest.mark.filterwarnings("ignore")


def launched(ranks, function):
    """As under torchrun, and in new processes, since the frameworks keep global state."""

    def job(rank):
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
        meeting = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": 0,
            "TORCHELASTIC_RUN_ID": "test",
            "GROUP_RANK": 0,
        }
        if ranks > 1:
            os.environ.update({name: str(value) for name, value in (place | meeting).items()})
        else:
            torch.distributed.destroy_process_group()
        return function()

    return on_ranks(ranks, job)


def test_the_manuals_snippets_run():
    code = "\n".join(block for block in blocks("docs/dataloader.md", "python") if "MyTrainer" not in block)
    assert launched(1, lambda: exec(code, {"__name__": "snippets"}) or "ran") == ["ran"]


class Module(lightning.LightningModule):
    def __init__(self, estimates):
        super().__init__()
        self.layer, self.seen, self.estimates = nn.Linear(1, 1), [], estimates

    def training_step(self, batch):
        self.seen.append((self.current_epoch, data.ids_of(batch)))
        return self.layer(batch["id"].float()[:, None]).mean()

    def configure_optimizers(self):
        assert not self.estimates or self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(loader, folder, checkpoint=None, ranks=1, estimates=False, **options):
    """The steps of three epochs. It saves after every step, and at the end of every epoch."""
    saving = lightning.pytorch.callbacks.ModelCheckpoint
    callbacks = [
        saving(folder, "{step}", every_n_train_steps=1, save_top_k=-1),
        saving(folder, "{epoch}", save_top_k=-1),
    ]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = {"enable_checkpointing": False} if checkpoint else {"callbacks": callbacks}
    trainer = lightning.Trainer(
        accelerator="cpu", devices=ranks, max_epochs=3 + (checkpoint == "after"), **quiet, **saves, **options
    )
    trainer.fit(module := Module(estimates), loader, ckpt_path=checkpoint and folder / f"{checkpoint}.ckpt")
    if not checkpoint and ranks == 1:
        trainer.save_checkpoint(folder / "after.ckpt")
    assert type(trainer.train_dataloader) is type(loader)
    assert vars(trainer.train_dataloader).get("num_threads") == vars(loader).get("num_threads")
    return module.seen


LOADERS = {
    "shuffled": lambda kind: kind(data.Indexed(8), 2, True, num_workers=1),
    "no length": lambda kind: kind(data.Counting(8), 2),
}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("shuffled", {}),
        pytest.param("shuffled", {"estimates": True, "limit_train_batches": 3}, marks=pytest.mark.exhaustive),
        pytest.param("no length", {}, marks=pytest.mark.exhaustive),
    ],
)
def test_lightning_resumes_from_any_checkpoint(name, options, tmp_path):
    def run(kind, seed, checkpoint=None):
        data.seed_all(seed)
        return fit(LOADERS[name](kind), tmp_path / kind.__module__, checkpoint, **options)

    def job():
        whole, steps = run(DataLoader, 0), options.get("limit_train_batches", 4)
        assert whole == run(torch.utils.data.DataLoader, 0)
        for step in (steps - 1, steps, steps + 2):
            assert run(DataLoader, 1, f"step={step}") == whole[step:], step
        assert run(DataLoader, 1, "epoch=0") == whole[steps:]
        assert len(run(DataLoader, 1, "after")) == steps
        return len(whole)

    assert launched(1, job) in ([9], [12])


@pytest.mark.exhaustive
def test_lightning_adds_its_sampler_and_resumes_on_other_ranks(tmp_path):
    def run(ranks, checkpoint=None, sharded=False):
        dataset = data.Indexed(24)
        sampler = torch.utils.data.DistributedSampler(dataset, 1, 0) if sharded else None
        loader = DataLoader(dataset, 2, not sharded, sampler, num_workers=1, num_threads=2)
        return launched(ranks, lambda: fit(loader, tmp_path, checkpoint, ranks))

    whole = run(2)
    assert run(2, "step=8") == [steps[8:] for steps in whole]
    assert run(2, "epoch=0") == [steps[6:] for steps in whole]
    joined = [step for steps in whole for step in steps[:9]] + run(1, "step=9", sharded=True)[0]
    for epoch in range(3):
        assert sorted(n for number, ids in joined if number == epoch for n in ids) == list(range(24))
    with pytest.raises(AssertionError, match="Lightning would end it after 1"):
        run(3, "step=9")


def test_accelerate_swaps_in_torchs_loader_unless_it_is_adopted():
    def job():
        accelerator = Accelerator(cpu=True)
        prepared = accelerator.prepare(DataLoader(range(4)))
        with pytest.raises(TypeError, match="dispatch_batches=False"):
            DataLoader.adopt(accelerator.prepare(DataLoader(data.Streamed(4))))
        before, adopted = prepared.base_dataloader, DataLoader.adopt(prepared, num_threads=2).base_dataloader
        return type(before), type(adopted), adopted.num_threads

    assert launched(1, job) == [(torch.utils.data.DataLoader, DataLoader, 2)]


@pytest.mark.parametrize(
    ("ranks", "kind"),
    [
        (1, "stream"),
        pytest.param(2, "shuffled", marks=pytest.mark.exhaustive),
        pytest.param(2, "seedable", marks=pytest.mark.exhaustive),
    ],
)
def test_accelerate_saves_and_loads_an_adopted_loader(ranks, kind, tmp_path):
    def run(adopt, seed, start=None):
        data.seed_all(seed)
        settings = DataLoaderConfiguration(
            dispatch_batches=False, use_seedable_sampler=kind == "seedable", data_seed=3
        )
        accelerator = Accelerator(cpu=True, dataloader_config=settings)
        dataset = data.Streamed(8) if kind == "stream" else data.Indexed(16)
        loader = adopt(accelerator.prepare(DataLoader(dataset, 2, kind != "stream", num_workers=1)))
        if start:
            accelerator.load_state(tmp_path / str(start))
        seen = []
        for _ in range((start or 0) // 4, 3):
            for batch in loader:
                seen.append(data.ids_of(batch))
                if seed == 0 and adopt == DataLoader.adopt and len(seen) in (4, 6):
                    accelerator.save_state(tmp_path / str(len(seen)))
        accelerator.wait_for_everyone()
        return seen

    def job():
        whole = run(DataLoader.adopt, 0)
        assert whole == run(lambda prepared: prepared, 0)
        for start in (4, 6):
            assert run(DataLoader.adopt, 1, start) == whole[start:], start
        return len(whole)

    assert launched(ranks, job) == [12] * ranks


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.exhaustive)])
def test_accelerate_resumes_the_random_numbers_of_samples_and_of_dropout(workers, tmp_path):
    def run(start=0):
        data.seed_all(0)
        accelerator, dataset = Accelerator(cpu=True), data.Indexed(8, draws=("torch", "random", "numpy"))
        loader = DataLoader.adopt(accelerator.prepare(DataLoader(dataset, 2, True, num_workers=workers)))
        if start:
            accelerator.load_state(tmp_path / str(start))
        seen = []
        for _ in range(start // 4, 3):
            for batch in loader:
                seen.append((data.bits(batch), data.DRAWS["torch"](), data.DRAWS["random"]()))
                if not start and len(seen) < 6:
                    accelerator.save_state(tmp_path / str(len(seen)))
        assert copy.deepcopy(loader).state_dict()["position"] == loader.state_dict()["position"]
        return seen

    def job():
        whole = run()
        return [start for start in range(1, 6) if run(start) != whole[start:]]

    assert launched(1, job) == [[]]


@pytest.mark.exhaustive
def test_accelerate_keeps_an_unprepared_loader_on_other_ranks(tmp_path):
    def run(steps):
        accelerator, dataset = Accelerator(cpu=True), data.Indexed(24)
        loader = DataLoader(dataset, 2, sampler=torch.utils.data.DistributedSampler(dataset))
        accelerator.register_for_checkpointing(loader)
        if not steps:
            accelerator.load_state(tmp_path)
        seen = [n for batch in islice(loader, steps) for n in data.ids_of(batch)]
        if steps:
            accelerator.save_state(tmp_path)
        return seen

    parts = launched(2, lambda: run(3)) + launched(3, lambda: run(None))
    assert sorted(n for part in parts for n in part) == list(range(24))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = nn.Linear(1, 1), []

    def forward(self, ids, workers):
        self.seen.append((ids.tolist(), workers[0].item()))
        return {"loss": self.layer(ids.float()[:, None]).mean()}


class Rows(data.Indexed):
    def __getitem__(self, index):
        ours = type(torch.utils.data.get_worker_info()).__module__.startswith("dataloader2")
        return {"ids": index, "workers": int(ours)}


@pytest.mark.exhaustive
def test_the_trainer_of_transformers_keeps_the_loader_through_a_resume(tmp_path):
    from transformers import Trainer, TrainingArguments  # which only `tox -e dataloader` installs

    snippet = {"DataLoader": DataLoader}
    exec(next(block for block in blocks("docs/dataloader.md", "python") if "MyTrainer" in block), snippet)

    def run(trainer_class, checkpoint=None):
        quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True, "dataloader_pin_memory": False}
        loading = {"per_device_train_batch_size": 2, "dataloader_num_workers": 1}
        arguments = TrainingArguments(tmp_path, num_train_epochs=2, save_steps=3, **loading, **quiet)
        trainer_class(model := Model(), arguments, train_dataset=Rows(8)).train(checkpoint)
        return model.seen

    def job():
        plain, whole = run(Trainer), run(snippet["MyTrainer"])
        assert [ours for _, ours in plain] == [0] * 8
        assert whole == [(ids, 1) for ids, _ in plain]
        return run(snippet["MyTrainer"], str(tmp_path / "checkpoint-3")) == whole[3:]

    assert launched(1, job) == [True]
