"""A rank takes the state of a mixture from another world size, and repeats samples with no error."""

from itertools import islice

from datasets import Dataset, interleave_datasets
from datasets.distributed import split_dataset_by_node


def build(rank, ranks):
    corpora = [Dataset.from_dict({"id": range(n, 96, 2)}).to_iterable_dataset(num_shards=6) for n in (0, 1)]
    corpora = [split_dataset_by_node(corpus, rank, ranks) for corpus in corpora]
    return interleave_datasets(corpora, [0.5, 0.5], 7, stopping_strategy="all_exhausted_without_replacement")


old = [build(rank, 2) for rank in range(2)]
seen = [row["id"] for stream in old for row in islice(stream, 20)]
(new := build(0, 1)).load_state_dict(old[0].state_dict())
if repeated := sorted(set(seen) & {row["id"] for row in new}):
    print(f"FAULT: resumed on 1 rank instead of 2, the mixture repeated {repeated}")
