"""Train with Lightning on two CPU ranks, stop in mid-epoch, resume, and end as an uninterrupted run does.

    python examples/lightning_resume.py calm/
    python examples/lightning_resume.py rough/ --stop-at 12
    python examples/lightning_resume.py rough/

The first and the last print the same digest of the weights.
"""

import argparse
import hashlib
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import Dataset

from dataloader2 import from_dataset


class Points(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    def __len__(self) -> int:
        return 256

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        point = torch.tensor([index / len(self), index % 7 / 7])
        # A random augmentation: the loader seeds it, and repeats it after a resume.
        return point + 0.01 * torch.randn(2), point.sum().sin().reshape(1)


class Regression(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        points, targets = batch
        return nn.functional.mse_loss(self.layers(points), targets)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.05, momentum=0.9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the checkpoint is kept")
    parser.add_argument("--stop-at", type=int, default=-1, metavar="STEP", help="a multiple of 4")
    arguments = parser.parse_args()

    lightning.seed_everything(0)
    model = Regression()
    # There is no process group yet: the loader finds its rank when the first epoch begins.
    loader = from_dataset(Points(), batch_size=16, shuffle=True, num_workers=2, for_lightning=True)
    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy="ddp",
        devices=2,
        max_epochs=3,
        max_steps=arguments.stop_at,
        callbacks=[
            ModelCheckpoint(arguments.folder, "last", every_n_train_steps=4, enable_version_counter=False)
        ],
        logger=False,
        enable_progress_bar=False,
    )
    checkpoint = arguments.folder / "last.ckpt"
    with loader:
        trainer.fit(model, loader, ckpt_path=checkpoint if checkpoint.exists() else None)
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    trainer.print(
        f"after {trainer.global_step} steps, weights: {hashlib.sha256(weights.tobytes()).hexdigest()}"
    )


if __name__ == "__main__":
    main()
