import torch
from accelerate import Accelerator
from common import BATCH, EPOCHS, FOLDER, SAVE_EVERY, Model, die_at, finish, split
from torch.utils.data import DataLoader, DistributedSampler

accelerator = Accelerator(cpu=True)
train, valid = split()
model = Model()
torch.manual_seed(accelerator.process_index)
shuffler = DistributedSampler(train, 1, 0)
model, optimizer, loader, validation = accelerator.prepare(
    model,
    torch.optim.SGD(model.parameters(), 0.05),
    DataLoader(train, BATCH, sampler=shuffler),
    DataLoader(valid, BATCH),
)
step = 0
if (FOLDER / "step").exists():
    accelerator.load_state(FOLDER / "last")
    step = int((FOLDER / "step").read_text())
for epoch in range(step // len(loader), EPOCHS):
    shuffler.set_epoch(epoch)
    batches = accelerator.skip_first_batches(loader, step % len(loader)) if step % len(loader) else loader
    batches.set_epoch(epoch)
    for batch in batches:
        optimizer.zero_grad()
        accelerator.backward(model(**batch)["loss"])
        optimizer.step()
        if (step := step + 1) % SAVE_EVERY == 0:
            accelerator.save_state(FOLDER / "last")
            (FOLDER / "step").write_text(str(step))
        die_at(step)
    with torch.no_grad():
        for batch in validation:
            model(**batch)
finish(model)
accelerator.end_training()
