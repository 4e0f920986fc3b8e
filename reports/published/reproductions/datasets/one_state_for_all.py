"""A rank takes the state of another rank in silence, as torch.distributed.checkpoint would hand it over."""

from itertools import islice

from datasets import Dataset
from datasets.distributed import split_dataset_by_node


def build(rank):
    stream = Dataset.from_dict({"id": range(48)}).to_iterable_dataset(num_shards=24)
    return split_dataset_by_node(stream, rank, 2)


states, seen = [], []
for rank, steps in enumerate((2, 4)):
    stream = build(rank)
    seen += [row["id"] for row in islice(stream, steps)]
    states.append(stream.state_dict())
for rank in range(2):
    stream = build(rank)
    stream.load_state_dict(states[0])
    seen += [row["id"] for row in stream]
if len(seen) > len(set(seen)):
    print(f"FAULT: with rank 0's state on both ranks, {len(seen) - len(set(seen))} samples came twice")
