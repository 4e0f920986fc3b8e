"""Hugging Face Datasets, as its guides to streaming and to language modelling read such files."""

from functools import partial
from itertools import chain
from typing import Any

import datasets
import numpy as np
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader

from loaderproof.bench_api import stack_for_torch
from loaderproof_bench._recipes.common import LoaderReader, worker_options
from loaderproof_bench._workloads.files import Files, Recipe


def _load(builder: str, paths: list[str], files: Files, streaming: bool = True) -> Any:
    cache = str(files.workdir / "cache")
    return datasets.load_dataset(
        builder, data_files=paths, split="train", streaming=streaming, cache_dir=cache
    )


def _shuffled(dataset: Any, files: Files) -> Any:
    shuffled = dataset.shuffle(seed=files.seed, buffer_size=files.shuffle_buffer)
    return split_dataset_by_node(shuffled, files.rank, files.world_size)


def _reader(dataset: Any, files: Files, tuned: bool) -> LoaderReader:
    options = worker_options(files, tuned=tuned)
    options["collate_fn"] = stack_for_torch if tuned else None
    return LoaderReader(DataLoader(dataset, batch_size=files.batch_size, **options), dataset.set_epoch)


def _pack(files: Files, columns: dict[str, list[Any]]) -> dict[str, Any]:
    """As in the guide, what does not fill a row is dropped from each thousand documents."""
    assert files.length is not None
    rows = ({"id": index, "text": text} for index, text in zip(columns["id"], columns["text"], strict=True))
    tokens = np.fromiter(chain.from_iterable(map(files.transform, rows)), np.int64)
    return {"input_ids": list(tokens[: len(tokens) // files.length * files.length].reshape(-1, files.length))}


def _text(files: Files, *, tuned: bool = False, streaming: bool = True) -> LoaderReader:
    parts = [
        _load(builder, [path for path in files.paths if path.endswith(suffix)], files, streaming)
        for builder, suffix in (("parquet", ".parquet"), ("json", ".jsonl"))
    ]
    dataset = datasets.concatenate_datasets(parts)
    dataset = dataset if streaming else dataset.to_iterable_dataset(len(files.paths))
    rows = _shuffled(dataset, files).map(partial(_pack, files), batched=True, remove_columns=["id", "text"])
    return _reader(rows, files, tuned)


def _decode(files: Files, sample: dict[str, Any]) -> Any:
    return files.transform({"jpg": sample["jpg"]["bytes"], "cls": sample["cls"]})


def _shards(files: Files, *, tuned: bool = False) -> LoaderReader:
    # Undecoded, so that the shuffle buffer holds the same as in the other libraries.
    samples = _shuffled(_load("webdataset", list(files.paths), files).decode(False), files)
    return _reader(samples.map(partial(_decode, files), remove_columns=samples.column_names), files, tuned)


RECIPES = {
    "text": [
        Recipe(_text, "streaming, with shuffle and a batched map"),
        Recipe(
            partial(_text, streaming=False), "to_iterable_dataset on its Arrow cache, which is made untimed"
        ),
        Recipe(partial(_text, tuned=True), "streaming, with batches as NumPy arrays", tuned=True),
        Recipe(
            partial(_text, tuned=True, streaming=False),
            "to_iterable_dataset on its Arrow cache, which is made untimed, with batches as NumPy arrays",
            tuned=True,
        ),
    ],
    "shards": [
        Recipe(_shards, "streaming with the webdataset builder, and shuffle"),
        Recipe(
            partial(_shards, tuned=True), "streaming, with a deeper queue and persistent workers", tuned=True
        ),
    ],
}
