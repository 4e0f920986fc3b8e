"""Ranks that shuffle a stream with no seed get overlapping shares, with no error."""

from datasets import Dataset
from datasets.distributed import split_dataset_by_node

stream = Dataset.from_dict({"id": range(96)}).to_iterable_dataset(num_shards=24)
seen = {row["id"] for rank in range(2) for row in split_dataset_by_node(stream.shuffle(), rank, 2)}
if len(seen) < 96:
    print(f"FAULT: the two ranks saw {len(seen)} of 96 samples between them")
