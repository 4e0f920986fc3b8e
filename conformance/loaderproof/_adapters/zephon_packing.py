"""Zephon's mixture and its flat packer."""

from typing import Any

from zephon import Dataset, Pipeline, StaticMixtureWorkSource
from zephon.work import TokenEstimation

from loaderproof._adapters.corpora import corpus_setups, packing_of, weights_by_name
from loaderproof._contract import Setup

_CHUNK_SIZE = 20  # Lanes get whole chunks, and the default of 16,384 samples is meant for far more data.


class _Tokenize:
    def __init__(self, setup: Setup) -> None:
        self.tokenize = setup.transform

    def __call__(self, sample: Any) -> dict[str, list[int]]:
        return {"input_ids": self.tokenize(sample)}

    def count(self, sample: Any) -> int:
        return len(self.tokenize(sample))


def packed_pipeline(setup: Setup) -> Any:
    """With a bound on the documents in a row, `wrap` pads an incomplete row that it would otherwise drop."""
    tokenize, length = _Tokenize(setup), packing_of(setup).length
    work = StaticMixtureWorkSource(
        [Dataset.from_path(name, str(corpus.workdir)) for name, corpus in corpus_setups(setup).items()],
        weights_by_name(setup),
        chunk_size=_CHUNK_SIZE,
        seed=setup.seed or 0,
        shuffle_shards=setup.shuffle,
        shuffle_block_size="auto" if setup.shuffle else None,
        exhausted_policy="repeat" if setup.endless else "redistribute",
        token_estimation=TokenEstimation(measure=tokenize.count) if setup.token_shares else None,
    )
    pipeline = Pipeline(work).map_transform(tokenize, parallelism=max(setup.workers, 1))
    if setup.token_shares:
        pipeline = pipeline.ensure_mixture()
    rows = pipeline.pack_flat(length, algorithm="wrap", max_sequences_per_bin=length, pad_token_id=0)
    return rows.batch(setup.batch_size, drop_last=False)


def stack_rows(batch: Any) -> dict[str, Any]:
    return {"input_ids": [record.payload["input_ids"] for record in batch.records]}
