"""torch has no readers, so these are the iterable datasets that its documentation has a user write."""

import io
import json
import random
import tarfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any
from urllib.request import urlopen

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from loaderproof.bench_api import as_it_is, stack_for_torch
from loaderproof_bench._recipes.common import LoaderReader, packed, worker_options
from loaderproof_bench._workloads.files import Files, Recipe


def _rows(paths: list[str]) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    for path in paths:
        if path.endswith(".parquet"):
            for batch in pyarrow.parquet.ParquetFile(path).iter_batches(256, use_threads=False):
                yield from batch.to_pylist()
        else:
            with open(path, "rb") as lines:
                yield from map(json.loads, lines)


def _tar_samples(streams: Iterable[Any]) -> Iterator[dict[str, bytes]]:
    for stream in streams:
        with stream, tarfile.open(fileobj=stream, mode="r|", bufsize=2**16) as archive:
            sample = {}
            for member in archive:
                if (file := archive.extractfile(member)) is not None:
                    sample[member.name.rpartition(".")[2]] = file.read()
                if len(sample) == 2:
                    yield sample
                    sample = {}


def _downloaded_ahead(urls: list[str]) -> Iterator[Any]:
    """The first is streamed, so that decoding starts at once."""

    def download(url: str) -> io.BytesIO:
        with urlopen(url) as response:
            return io.BytesIO(response.read())

    with ThreadPoolExecutor(1) as pool:
        current = urlopen(urls[0])
        for url in urls[1:]:
            following = pool.submit(download, url)
            yield current
            current = following.result()
        yield current


def read_files(paths: list[str], *, ahead: bool = False) -> Iterator[dict[str, Any]]:
    if not paths[0].endswith(".tar"):
        return _rows(paths)
    return _tar_samples(_downloaded_ahead(paths) if ahead else map(urlopen, paths))


def _shuffled(samples: Iterator[Any], size: int, chance: random.Random) -> Iterator[Any]:
    buffer = list(islice(samples, size))
    for sample in samples:
        yield buffer[at := chance.randrange(size)]
        buffer[at] = sample
    chance.shuffle(buffer)
    yield from buffer


class _Stream(IterableDataset[Any]):
    """Shuffles the files alike in every worker of every rank, and reads this worker's shard of them."""

    def __init__(self, files: Files, tuned: bool) -> None:
        self.files, self.tuned, self.epoch = files, tuned, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[Any]:
        files, worker = self.files, get_worker_info()
        chance = random.Random(files.seed + self.epoch)
        self.epoch += 1  # a persistent worker is not told
        paths = chance.sample(files.paths, len(files.paths))[files.rank :: files.world_size]
        paths = paths[worker.id :: worker.num_workers] if worker else paths
        stored = _shuffled(read_files(paths, ahead=self.tuned), files.shuffle_buffer, chance)
        samples = map(files.transform, stored)
        return packed(samples, *[files.batch_size] * self.tuned, files.length) if files.length else samples


def _open(loader: Callable[..., Any], tuned: bool, files: Files) -> LoaderReader:
    batching: dict[str, Any] = {"batch_size": files.batch_size}
    if tuned and files.length:
        batching = {"batch_size": None, "collate_fn": as_it_is}
    elif tuned and loader is DataLoader:
        batching["collate_fn"] = stack_for_torch
    dataset = _Stream(files, tuned)
    return LoaderReader(loader(dataset, **batching, **worker_options(files, tuned=tuned)), dataset.set_epoch)


def stream_recipes(loader: Callable[..., Any]) -> dict[str, list[Recipe]]:
    default, tuned = partial(_open, loader, False), partial(_open, loader, True)
    return {
        "text": [
            Recipe(default, "an IterableDataset over pyarrow and json, with a shuffle buffer"),
            Recipe(tuned, "an IterableDataset that packs whole batches as NumPy arrays", tuned=True),
        ],
        "shards": [
            Recipe(default, "an IterableDataset over urllib and tarfile, with a shuffle buffer"),
            Recipe(tuned, "an IterableDataset that downloads its next shard on a thread", tuned=True),
        ],
    }


RECIPES = stream_recipes(DataLoader)
