"""Ranks get whole shards, so their shares and their steps differ."""

from datasets import Dataset
from datasets.distributed import split_dataset_by_node

stream = Dataset.from_dict({"id": range(26)}).to_iterable_dataset(num_shards=6)
sizes = [len(list(split_dataset_by_node(stream, rank, 3))) for rank in range(3)]
if len(set(sizes)) > 1:
    print(f"FAULT: the ranks got {sizes} samples")
