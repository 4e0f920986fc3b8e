"""A training loop that forgets `set_epoch`, which only a record of the job can show.

torchrun --nproc-per-node 2 examples/audit_record.py records
loaderproof audit records --samples 1000
"""

import sys

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

import loaderproof


def main(folder):
    dist.init_process_group("gloo")
    data = [{"id": index, "x": torch.tensor([index / 1000])} for index in range(1000)]
    loader = DataLoader(data, batch_size=32, sampler=DistributedSampler(data))
    loader = loaderproof.record(loader, folder, id="id")
    for _epoch in range(3):
        for batch in loader:
            dist.all_reduce(batch["x"].mean())
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
