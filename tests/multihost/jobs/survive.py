"""Reads three kinds of loader into a fault, or on from their checkpoint.

It has no model, whose all-reduce would wait for the lost host before a loader could say anything.
"""

import itertools
import math
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import torch.distributed as dist
from common import SHARED, publish, wait_for

from dataloader2 import (
    DataLoader2,
    DistributedReadingService,
    MultiProcessingReadingService,
    SequentialReadingService,
)
from dataloader2.datapipes.iter import IterableWrapper

SIZE, TIMEOUT = int(sys.argv[2]), float(sys.argv[3])
GRAPHS = {
    "with a length": IterableWrapper(range(SIZE)).shuffle().sharding_filter().batch(2),
    "without": IterableWrapper(range(SIZE)).filter(math.isfinite).shuffle().sharding_filter().batch(2),
    "blocks": IterableWrapper(range(SIZE)).shuffle().shard_blocks(50).batch(2),
}


def loader_of(graph):
    ranks = DistributedReadingService(TIMEOUT, uneven="pad")
    return DataLoader2(graph, None, SequentialReadingService(ranks, MultiProcessingReadingService(1, "fork")))


def ids(batches, steps=None):
    return [id for batch in itertools.islice(batches, steps) if not batches.padded for id in batch]


def ending(batches, cut_at):
    try:
        for _ in batches:
            time.sleep(0.03)
    except Exception as error:
        return type(error).__name__, str(error), time.time() - cut_at
    return None, "the epoch ended", 0


dist.init_process_group("gloo")
rank, loaders = dist.get_rank(), {name: loader_of(graph) for name, graph in GRAPHS.items()}
if (SHARED / "checkpoint").exists():
    for name, state in wait_for("checkpoint").items():
        loaders[name].load_state_dict(state)
    publish(f"resumed{rank}", {name: ids(iter(loader)) for name, loader in loaders.items()})
    dist.barrier()
    dist.destroy_process_group()
    sys.exit()

epochs = {name: iter(loader) for name, loader in loaders.items()}
committed = {name: ids(batches, 7) for name, batches in epochs.items()}
dist.barrier()
if not rank:
    publish("checkpoint", {name: loader.state_dict(include_graph=False) for name, loader in loaders.items()})
publish(f"committed{rank}", committed)
epochs["not begun"] = loader_of(GRAPHS["with a length"])
with ThreadPoolExecutor(len(epochs)) as threads:
    endings = threads.map(ending, epochs.values(), itertools.repeat(wait_for("cut")))
    publish(f"ended{rank}", dict(zip(epochs, endings, strict=True)))
for local in range(int(os.environ["LOCAL_WORLD_SIZE"])):  # torchrun kills them as soon as one fails
    wait_for(f"ended{rank - int(os.environ['LOCAL_RANK']) + local}")
sys.exit(1)
