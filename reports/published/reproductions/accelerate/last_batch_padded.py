"""The last global batch is filled up with repeats, though the samples divide evenly over the ranks."""

from accelerate.data_loader import BatchSamplerShard
from torch.utils.data import BatchSampler

batches = BatchSampler(range(10), batch_size=4, drop_last=False)
seen = [index for rank in range(2) for batch in BatchSamplerShard(batches, 2, rank) for index in batch]
if len(seen) > 10:
    print(f"FAULT: two ranks got {len(seen)} samples of 10")
