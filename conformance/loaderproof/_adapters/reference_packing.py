"""The reference's block pipeline, as docs/pretraining.md builds it."""

import importlib
from typing import Any

from loaderproof._adapters.corpora import corpus_setups, packing_of, weights_by_name
from loaderproof._contract import Setup


def packed_pipeline(setup: Setup) -> Any:
    pipes = importlib.import_module("dataloader2.datapipes.iter")
    sources = {
        name: pipes.RowReader(corpus.workdir / "*.jsonl", shuffle=setup.shuffle).map(setup.transform)
        for name, corpus in corpus_setups(setup).items()
    }
    mixture = pipes.Mixture(
        sources,
        weights_by_name(setup),
        by="tokens" if setup.token_shares else "samples",
        on_exhausted="repeat" if setup.endless else "continue",
    )
    return mixture.pack(packing_of(setup).length).batch(setup.batch_size, drop_last=True).collate()
