"""With workers, a stateful loader shuffles before Accelerate has made the ranks' generators agree."""

import multiprocessing
import os
import tempfile

import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.utils import DataLoaderConfiguration
from torch.utils.data import DataLoader


def rank_main(rank):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1")
    torch.manual_seed(rank)
    accelerator = Accelerator(
        cpu=True, dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=True)
    )
    loader = DataLoader(range(96), 4, shuffle=True, num_workers=2, multiprocessing_context="fork")
    seen = accelerator.gather(torch.cat(list(accelerator.prepare(loader)))).unique()
    if rank == 0 and len(seen) < 96:
        print(f"FAULT: the two ranks saw {len(seen)} of 96 samples between them")


with tempfile.TemporaryDirectory() as folder:
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=rank_main, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
