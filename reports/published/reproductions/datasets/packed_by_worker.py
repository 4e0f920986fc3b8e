"""Each worker packs the documents of its own files, so the rows depend on the number of workers."""

from datasets import Dataset
from torch.utils.data import DataLoader


def pack(columns):
    tokens = [token for document in columns["tokens"] for token in document]
    return {"tokens": [tokens[start : start + 8] for start in range(0, len(tokens), 8)]}


def rows(workers):
    documents = Dataset.from_dict({"tokens": [[n] * 3 for n in range(12)]}).to_iterable_dataset(num_shards=6)
    loader = DataLoader(documents.map(pack, batched=True), batch_size=None, num_workers=workers)
    return [row["tokens"] for row in loader]


if (one := rows(1)[0]) != (two := rows(2)[0]):
    print(f"FAULT: the first row is {one} with one worker and {two} with two")
