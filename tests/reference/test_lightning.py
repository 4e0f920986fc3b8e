"""Resumes under Lightning's real Trainer."""

import pytest
import torch

from dataloader2 import DataLoader2, from_dataset
from tests.reference.helpers import numbers

lightning = pytest.importorskip("lightning")
pytestmark = pytest.mark.filterwarnings("ignore")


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


@pytest.mark.parametrize("estimates", [False, True], ids=["plain", "estimated_stepping_batches"])
@pytest.mark.parametrize("loader", LOADERS)
def test_every_checkpoint_resumes_exactly(tmp_path, loader, estimates):
    def fit(checkpoint, *callbacks):
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=3,
            callbacks=list(callbacks),
            enable_checkpointing=bool(callbacks),
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(model := Model(estimates), LOADERS[loader](), ckpt_path=checkpoint)
        return model.seen

    saver = lightning.pytorch.callbacks.ModelCheckpoint
    whole = fit(
        None,
        saver(tmp_path, "step-{step}", save_top_k=-1, every_n_train_steps=1),
        saver(tmp_path, "end-{step}", save_top_k=-1),
    )
    assert len(whole) == 12
    assert whole[:4] != whole[4:8]
    for kind, step in ("step", 2), ("step", 4), ("step", 7), ("end", 4), ("end", 8):
        assert fit(tmp_path / f"{kind}-step={step}.ckpt") == whole[step:], (kind, step)
