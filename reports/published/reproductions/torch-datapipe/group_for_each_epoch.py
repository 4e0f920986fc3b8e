"""Over a DataPipe on several ranks, each epoch makes a gloo group that is never destroyed."""

import multiprocessing
import os
import tempfile

import torch.distributed as dist
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper


def rank_main(rank):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    loader = DataLoader(IterableWrapper(range(8)).sharding_filter(), batch_size=None)
    threads = []
    for _ in range(4):
        list(loader)
        threads.append(len(os.listdir("/proc/self/task")))
    if rank == 0 and threads == sorted(set(threads)):
        print(f"FAULT: the threads after each of four epochs numbered {threads}")


with tempfile.TemporaryDirectory() as folder:
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=rank_main, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
