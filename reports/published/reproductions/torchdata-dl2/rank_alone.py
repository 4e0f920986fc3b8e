"""A rank that begins an epoch alone waits for the others inside gloo, where Ctrl-C does not reach it."""

import multiprocessing
import os
import signal
import tempfile
import time

import torch.distributed as dist
from torchdata.dataloader2 import DataLoader2, DistributedReadingService
from torchdata.datapipes.iter import IterableWrapper


def rank_main(rank):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    pipe = IterableWrapper(range(8)).sharding_filter()
    loader = DataLoader2(pipe, reading_service=DistributedReadingService())
    dist.barrier()
    if rank == 0:
        began.set()
        list(loader)
    else:
        time.sleep(60)


with tempfile.TemporaryDirectory() as folder:
    fork = multiprocessing.get_context("fork")
    began = fork.Event()
    ranks = [fork.Process(target=rank_main, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    began.wait()
    time.sleep(3)
    os.kill(ranks[0].pid, signal.SIGINT)
    ranks[0].join(10)
    if ranks[0].is_alive():
        print("FAULT: 10 s after Ctrl-C, rank 0 still waited for rank 1")
    for process in ranks:
        process.kill()
