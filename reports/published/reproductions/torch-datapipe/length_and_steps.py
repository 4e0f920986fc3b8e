"""Over a sharded DataPipe, ranks take unequal steps, and len() ignores the ranks and the workers."""

import multiprocessing
import tempfile

import torch.distributed as dist
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper


def rank_main(rank):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    pipe = IterableWrapper(range(17)).sharding_filter().batch(4)
    loader = DataLoader(pipe, batch_size=None, num_workers=2, multiprocessing_context="fork")
    counts = [None, None]
    dist.all_gather_object(counts, (len(loader), len(list(loader))))
    lengths, steps = zip(*counts, strict=True)
    if rank == 0 and lengths != steps and steps[0] != steps[1]:
        print(f"FAULT: len() was {lengths} on the two ranks, which took {steps} steps")


with tempfile.TemporaryDirectory() as folder:
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=rank_main, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
