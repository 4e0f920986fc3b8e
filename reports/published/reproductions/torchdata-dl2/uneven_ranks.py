"""DataLoader2 shards by rank * workers + worker, so data that divides by the ranks is split unevenly."""

import multiprocessing
import tempfile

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
    services = DistributedReadingService(), MultiProcessingReadingService(3, "fork")
    pipe = IterableWrapper(range(8)).sharding_filter()
    loader = DataLoader2(pipe, reading_service=SequentialReadingService(*services))
    share = list(loader)
    if len(share) != 4:
        print(f"FAULT: of 8 samples on 2 ranks with 3 workers, rank {rank} got {share}")
    loader.shutdown()


with tempfile.TemporaryDirectory() as folder:
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=rank_main, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
