"""DDP for two epochs, with the reference or with a sampler that is right on one host only."""

import os
import socket
import sys

import torch
import torch.distributed as dist
from common import publish

from dataloader2 import from_dataset

dist.init_process_group("gloo")
data = torch.utils.data.TensorDataset(torch.arange(240))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
if sys.argv[2] == "reference":
    loader = announced = from_dataset(data, 4, shuffle=True, num_workers=2)
else:
    announced = torch.utils.data.DistributedSampler(data, rank=int(os.environ["LOCAL_RANK"]))
    loader = torch.utils.data.DataLoader(data, 4, sampler=announced)
epochs = []
for epoch in range(2):
    announced.set_epoch(epoch)
    epochs.append([])
    for (ids,) in loader:
        model(ids[:, None] / 240).sum().backward()
        epochs[-1] += ids.tolist()
publish(f"trained{dist.get_rank()}", {"host": socket.gethostname(), "epochs": epochs})
dist.destroy_process_group()
