import lightning
import torch
from common import BATCH, EPOCHS, FOLDER, SAVE_EVERY, Model, die_at, finish, split
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model()

    def setup(self, stage):
        self.train_set, self.valid_set = split()

    def on_train_start(self):
        # Lightning restores no generator, so one seed for every start would repeat the first epoch's noise.
        torch.manual_seed(self.global_step * self.trainer.world_size + self.global_rank)

    def train_dataloader(self):
        return StatefulDataLoader(self.train_set, BATCH, sampler=StatefulDistributedSampler(self.train_set))

    def val_dataloader(self):
        return DataLoader(self.valid_set, BATCH)

    def training_step(self, batch):
        die_at(self.global_step)
        return self.model(**batch)

    def validation_step(self, batch):
        self.model(**batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


saving = lightning.pytorch.callbacks.ModelCheckpoint(
    FOLDER, "last", every_n_train_steps=SAVE_EVERY, enable_version_counter=False
)
quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=EPOCHS, callbacks=[saving], **quiet
)
trainer.fit(module := Module(), ckpt_path=next(FOLDER.glob("last.ckpt"), None))
finish(module)
