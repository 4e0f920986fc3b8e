"""Resumes under Lightning's real Trainer."""

import pytest
import torch

from dataloader2 import DataLoader2, from_dataset
from dataloader2.error import StateError
from tests.reference.helpers import numbers, on_ranks

lightning = pytest.importorskip("lightning")
pytestmark = pytest.mark.filterwarnings("ignore")
SAVER = lightning.pytorch.callbacks.ModelCheckpoint


class Model(lightning.LightningModule):
    def __init__(self, estimates):
        super().__init__()
        self.weight, self.estimates, self.seen = torch.nn.Parameter(torch.ones(())), estimates, []

    def training_step(self, batch):
        self.seen.append(batch.tolist())
        return self.weight * 1

    def configure_optimizers(self):
        if self.estimates:
            assert self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0.1)


def without_length():
    loader = DataLoader2(numbers(12).filter(lambda _: True).shuffle().sharding_filter().batch(3).collate())
    loader.seed(0)
    return loader


LOADERS = {
    "for_lightning": lambda: from_dataset(range(12), 3, True, seed=0, for_lightning=True),
    "without that flag": lambda: from_dataset(range(12), 3, True, seed=0),
    "without a length": without_length,
}


def fit(loader, checkpoint, *callbacks, estimates=False):
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=3,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model := Model(estimates), loader, ckpt_path=checkpoint)
    return model.seen


@pytest.mark.parametrize("estimates", [False, True], ids=["plain", "estimated_stepping_batches"])
@pytest.mark.parametrize("loader", LOADERS)
def test_every_checkpoint_resumes_exactly(tmp_path, loader, estimates):
    savers = (
        SAVER(tmp_path, "step-{step}", save_top_k=-1, every_n_train_steps=1),
        SAVER(tmp_path, "end-{step}", save_top_k=-1),
    )
    whole = fit(LOADERS[loader](), None, *savers, estimates=estimates)
    assert len(whole) == 12
    assert whole[:4] != whole[4:8]
    for kind, step in ("step", 2), ("step", 4), ("step", 7), ("end", 4), ("end", 8):
        rest = fit(LOADERS[loader](), tmp_path / f"{kind}-step={step}.ckpt", estimates=estimates)
        assert rest == whole[step:], (kind, step)


def test_more_ranks_in_mid_epoch_are_refused(tmp_path):
    fit(LOADERS["for_lightning"](), None, SAVER(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1))

    def run(rank):
        with pytest.raises(StateError, match="grown from 1 to 2"):
            fit(LOADERS["for_lightning"](), tmp_path / "step=1.ckpt")
        return len(fit(LOADERS["for_lightning"](), tmp_path / "step=4.ckpt"))

    assert all(on_ranks(2, run))
