"""A training job that forgets `set_epoch`. It knows nothing of loaderproof.

loaderproof watch -- torchrun --nproc-per-node 2 examples/train.py
"""

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
points = torch.randn(1000, 2, generator=torch.Generator().manual_seed(0))
data = TensorDataset(points, points.sum(1, keepdim=True))
loader = DataLoader(data, batch_size=32, sampler=DistributedSampler(data))
model = torch.nn.Linear(2, 1)
for _epoch in range(3):
    for x, y in loader:
        model.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        with torch.no_grad():
            for weight in model.parameters():
                dist.all_reduce(weight.grad)
                weight -= 0.05 * weight.grad
dist.destroy_process_group()
