"""With a data-parallel size of 1 and no common seed, the ranks of one model shuffle differently."""

import multiprocessing
import os
import tempfile

import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader


def rank_main(rank):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1")
    torch.manual_seed(rank)
    accelerator = Accelerator(cpu=True)
    mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp_shard", "tp"))
    loader = DataLoader(range(8), 2, shuffle=True)
    loader = prepare_data_loader(loader, rng_types=accelerator.rng_types, torch_device_mesh=mesh)
    first, second = accelerator.gather(torch.cat(list(loader))).view(2, -1).tolist()
    if rank == 0 and first != second:
        print(f"FAULT: rank 0 got {first} and rank 1 got {second}")


with tempfile.TemporaryDirectory() as folder:
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=rank_main, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
