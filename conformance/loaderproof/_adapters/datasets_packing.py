"""Interleaved streams of Datasets, packed by a batched `map` as in its guide to language modelling."""

from typing import Any

from datasets import interleave_datasets
from datasets.distributed import split_dataset_by_node

from loaderproof._adapters.corpora import packing_of, padded
from loaderproof._contract import Setup


class _Pack:
    """It pads the last row of each thousand documents, where the guide drops it."""

    def __init__(self, setup: Setup) -> None:
        self.tokenize, self.length = setup.transform, packing_of(setup).length

    def __call__(self, columns: dict[str, list[Any]]) -> dict[str, list[list[int]]]:
        samples = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
        tokens = [token for sample in samples for token in self.tokenize(sample)]
        starts = range(0, len(tokens), self.length)
        return {"input_ids": [padded(tokens[start : start + self.length], self.length) for start in starts]}


def packed_dataset(setup: Setup, corpora: list[Any]) -> Any:
    corpora = [split_dataset_by_node(corpus, setup.rank, setup.world_size) for corpus in corpora]
    mixed = interleave_datasets(
        [corpus.repeat(None) for corpus in corpora] if setup.endless else corpora,
        list(packing_of(setup).weights),
        setup.seed,
        stopping_strategy="first_exhausted" if setup.endless else "all_exhausted_without_replacement",
    )
    return mixed.map(_Pack(setup), batched=True, remove_columns=["id", "text"])


def stack_rows(rows: list[dict[str, Any]]) -> dict[str, Any]:
    return {"input_ids": [row["input_ids"] for row in rows]}
