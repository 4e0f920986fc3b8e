"""When one rank is killed, the others wait in the loader instead of raising."""

import multiprocessing
import os
import signal
import tempfile

import torch.distributed as dist
from torchdata.dataloader2 import DataLoader2, DistributedReadingService
from torchdata.datapipes.iter import IterableWrapper


def hung(*_):
    print("FAULT: 20 s after rank 0 was killed, this rank had neither ended nor raised", flush=True)
    os._exit(1)


def rank_main(rank):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=3)
    signal.signal(signal.SIGALRM, hung)
    pipe = IterableWrapper(range(24)).sharding_filter()
    for step, _ in enumerate(DataLoader2(pipe, reading_service=DistributedReadingService())):
        signal.alarm(20)
        if rank == 0 and step == 2:
            os.kill(os.getpid(), signal.SIGKILL)


with tempfile.TemporaryDirectory() as folder:
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=rank_main, args=(rank,)) for rank in range(3)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
