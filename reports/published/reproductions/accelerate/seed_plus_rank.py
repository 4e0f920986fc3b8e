"""set_seed(device_specific=True) adds the rank to the seed, so jobs with neighbouring seeds share numbers."""

import multiprocessing
import os
import random
import tempfile

import torch.distributed as dist
from accelerate import Accelerator
from accelerate.utils import gather_object, set_seed


def first_number(seed):
    set_seed(seed, device_specific=True)
    return random.random()


def rank_main(rank):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1")
    Accelerator(cpu=True)
    seven, eight = (gather_object([first_number(seed)]) for seed in (7, 8))
    if rank == 0 and seven[1] == eight[0]:
        print("FAULT: rank 1 with seed 7 got the random numbers of rank 0 with seed 8")


with tempfile.TemporaryDirectory() as folder:
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=rank_main, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
