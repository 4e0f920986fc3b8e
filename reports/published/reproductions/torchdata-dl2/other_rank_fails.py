"""One rank's exception reaches the other rank as the end of the epoch."""

import multiprocessing
import tempfile

import torch.distributed as dist
from torchdata.dataloader2 import DataLoader2, DistributedReadingService
from torchdata.datapipes.iter import IterableWrapper


def decode(number):
    if number == 11:
        raise ValueError("sample 11 is corrupt")
    return number


def rank_main(rank):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    pipe = IterableWrapper(range(24)).sharding_filter().map(decode)
    try:
        share = list(DataLoader2(pipe, reading_service=DistributedReadingService()))
    except Exception as error:
        print(f"rank {rank} raised {type(error).__name__}")
    else:
        print(f"FAULT: rank {rank} ended its epoch normally after {len(share)} of its 12 samples")


with tempfile.TemporaryDirectory() as folder:
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=rank_main, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
