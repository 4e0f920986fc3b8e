"""WebDataset's fluid interface, which batches in the workers. It reads only tar files."""

from functools import partial

import webdataset as wds
from torch.utils.data import DataLoader, default_collate

from loaderproof.bench_api import as_it_is
from loaderproof_bench._recipes.common import LoaderReader, worker_options
from loaderproof_bench._workloads.files import Files, Recipe


def _shards(files: Files, *, tuned: bool = False) -> LoaderReader:
    shards = wds.WebDataset(list(files.paths), shardshuffle=len(files.paths), nodesplitter=wds.split_by_node)
    samples = shards.shuffle(files.shuffle_buffer).map(files.transform)
    batches = samples.batched(files.batch_size, collation_fn=default_collate)
    options = worker_options(files, tuned=tuned)
    return LoaderReader(DataLoader(batches, batch_size=None, collate_fn=as_it_is, **options))


RECIPES = {
    "shards": [
        Recipe(_shards, "WebDataset on the URLs, with shardshuffle and shuffle"),
        Recipe(
            partial(_shards, tuned=True), "WebDataset with a deeper queue and persistent workers", tuned=True
        ),
    ]
}
