"""The reference, as docs/pretraining.md and docs/pipes.md build its graphs, and its drop-in DataLoader."""

import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from loaderproof_bench._recipes.torch_streams import stream_recipes
from loaderproof_bench._workloads.files import Files, Recipe

# By name, as the suite reaches it, since it may be the separately installed distribution.
api: Any = importlib.import_module("dataloader2")
pipes: Any = importlib.import_module("dataloader2.datapipes.iter")


class _Reader:
    def __init__(self, graph: Any, files: Files) -> None:
        service = api.InProcessReadingService()
        if files.workers:
            service = api.MultiProcessingReadingService(files.workers, "fork")
        if files.world_size > 1:
            service = api.SequentialReadingService(api.DistributedReadingService(), service)
        self._loader = api.DataLoader2(graph, reading_service=service)
        self._loader.seed(files.seed)

    def epoch(self, number: int) -> Iterator[Any]:
        batches: Iterator[Any] = iter(self._loader)
        return batches

    def close(self) -> None:
        self._loader.shutdown()


def _text(files: Files, **options: int) -> _Reader:
    documents = pipes.RowReader(list(files.paths), shuffle=True, **options).map(files.transform)
    return _Reader(documents.pack(files.length).batch(files.batch_size, drop_last=True).collate(), files)


def _read_member(member: tuple[str, Any]) -> tuple[str, bytes]:
    return member[0], member[1].read()


def _without_dots(sample: dict[str, Any]) -> dict[str, Any]:
    return {"jpg": sample[".jpg"], "cls": sample[".cls"]}


def _decoded(samples: Any, files: Files) -> _Reader:
    return _Reader(samples.map(_without_dots).map(files.transform).batch(files.batch_size).collate(), files)


def _shards_in_blocks(files: Files) -> _Reader:
    return _decoded(pipes.RowReader(list(files.paths), shuffle=True, block_bytes=2**23), files)


def _shards_as_streams(files: Files, *, ahead: bool = False) -> _Reader:
    urls = pipes.IterableWrapper(list(files.paths)).shuffle().sharding_filter()
    opened = urls.open_files_by_fsspec("rb", kwargs_for_open={"block_size": 0} if ahead else None)
    samples = opened.load_from_tar().map(_read_member).webdataset()
    samples = samples.prefetch(files.shuffle_buffer) if ahead else samples
    return _decoded(samples.shuffle(buffer_size=files.shuffle_buffer), files)


RECIPES = {
    "text": [
        Recipe(_text, "RowReader and pack"),
        Recipe(partial(_text, block_bytes=2**20), "RowReader with blocks of 1 MB, and pack", tuned=True),
    ],
    "shards": [
        Recipe(_shards_in_blocks, "RowReader with blocks of 8 MB"),
        Recipe(_shards_as_streams, "open_files_by_fsspec, load_from_tar and a shuffle buffer"),
        Recipe(
            partial(_shards_as_streams, ahead=True), "load_from_tar on a stream, with prefetch", tuned=True
        ),
    ],
}
DROP_IN_RECIPES = stream_recipes(api.DataLoader)
