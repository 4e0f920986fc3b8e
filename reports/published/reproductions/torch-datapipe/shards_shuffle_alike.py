"""A shuffle after the sharding_filter moves the samples of every shard in the same way."""

from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

pipe = IterableWrapper(range(96)).sharding_filter().shuffle()
order = list(DataLoader(pipe, batch_size=None, num_workers=2, multiprocessing_context="fork"))
first, second = ([number // 2 for number in order if number % 2 == worker] for worker in (0, 1))
if first == second != sorted(first):
    print(f"FAULT: both workers shuffled alike, so neighbours stay together: {order[:8]} ...")
