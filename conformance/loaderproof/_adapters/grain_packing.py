"""Grain's mixture and its concat-then-split packer, over each rank's slice of every corpus."""

from typing import Any

import grain
import numpy as np

from loaderproof._adapters.corpora import packing_of
from loaderproof._contract import Setup


class _AsFeatures:
    def __init__(self, setup: Setup) -> None:
        self.tokenize = setup.transform

    def __call__(self, sample: Any) -> dict[str, Any]:
        return {"input_ids": np.array(self.tokenize(sample))}


def packed_dataset(setup: Setup, reading: Any) -> Any:
    """`mix` ends with its first corpus, so one pass over all of them is their concatenation, shuffled."""
    packing = packing_of(setup)
    corpora = [grain.MapDataset.source(corpus) for corpus in packing.corpora]
    corpora = corpora if setup.endless else [grain.MapDataset.concatenate(corpora)]
    if setup.shuffle:
        corpora = [corpus.seed((setup.seed or 0) + number).shuffle() for number, corpus in enumerate(corpora)]
    corpora = [(c.repeat() if setup.endless else c)[setup.rank :: setup.world_size] for c in corpora]
    documents = grain.MapDataset.mix(corpora, packing.weights) if setup.endless else corpora[0]
    rows = grain.experimental.ConcatThenSplitIterDataset(
        documents.map(_AsFeatures(setup)).to_iter_dataset(reading),
        length_struct={"input_ids": packing.length},
    )
    return rows.batch(setup.batch_size)
