"""Over a DataPipe, iter() waits for a rank that has died, to make a gloo group with it."""

import multiprocessing
import os
import signal
import tempfile
import threading

import torch.distributed as dist
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper


def hung():
    print("FAULT: 20 s after rank 0 was killed, iter() had neither returned nor raised", flush=True)
    os._exit(1)


def rank_main(rank):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    loader = DataLoader(IterableWrapper(range(8)).sharding_filter(), batch_size=None)
    list(loader)
    dist.barrier()
    if rank == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    alarm = threading.Timer(20, hung)
    alarm.daemon = True
    alarm.start()
    list(loader)


with tempfile.TemporaryDirectory() as folder:
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=rank_main, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
