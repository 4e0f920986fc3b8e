import torch
import torch.distributed as dist
from common import BATCH, EPOCHS, FOLDER, SAVE_EVERY, Model, die_at, finish, split
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("gloo")
train, valid = split()
model = torch.nn.parallel.DistributedDataParallel(Model())
torch.manual_seed(dist.get_rank())
optimizer = torch.optim.SGD(model.parameters(), 0.05)
loader = DataLoader(train, BATCH, sampler=DistributedSampler(train), num_workers=1)
step = done = 0
if (FOLDER / "last.pt").exists():
    done, weights = torch.load(FOLDER / "last.pt")
    model.load_state_dict(weights)
for epoch in range(EPOCHS):
    loader.sampler.set_epoch(epoch)
    for batch in loader:
        if (step := step + 1) <= done:
            continue
        optimizer.zero_grad()
        model(**batch)["loss"].backward()
        optimizer.step()
        if step % SAVE_EVERY == 0 and dist.get_rank() == 0:
            torch.save([step, model.state_dict()], FOLDER / "last.pt")
        die_at(step)
    for batch in DataLoader(valid, BATCH, sampler=DistributedSampler(valid, shuffle=False)):
        model.module(**batch)
finish(model)
dist.destroy_process_group()
