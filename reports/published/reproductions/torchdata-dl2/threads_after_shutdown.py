"""Each distributed DataLoader2 leaves threads behind after shutdown()."""

import gc
import multiprocessing
import os
import tempfile
import time

import torch.distributed as dist
from torchdata.dataloader2 import (
    DataLoader2,
    DistributedReadingService,
    MultiProcessingReadingService,
    SequentialReadingService,
)
from torchdata.datapipes.iter import IterableWrapper


def rank_main(rank):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    threads = []
    for _ in range(5):
        services = DistributedReadingService(), MultiProcessingReadingService(1, "fork")
        pipe = IterableWrapper(range(120)).sharding_filter()
        loader = DataLoader2(pipe, reading_service=SequentialReadingService(*services))
        next(iter(loader))
        dist.barrier()  # or one rank may shut down while the other waits for its first sample
        time.sleep(1)  # a shutdown may hang while the prefetcher is still at work
        loader.shutdown()
        del loader, services, pipe
        gc.collect()
        time.sleep(1)
        threads.append(len(os.listdir("/proc/self/task")))
    if rank == 0 and min(threads[3:]) > max(threads[:2]):
        print(f"FAULT: the threads after each of five shutdowns numbered {threads}")


with tempfile.TemporaryDirectory() as folder:
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=rank_main, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
