"""LitData's StreamingDataset and StreamingDataLoader, over chunks on the local disk."""

from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import Any

from litdata import StreamingDataLoader, StreamingDataset, merge_datasets
from litdata.streaming import Cache

from loaderproof._adapters.files import contents, file_sizes, written
from loaderproof._adapters.states import RESIZING, RESUMING
from loaderproof._adapters.torch_map import DATALOADER_FAULTS, seed_process
from loaderproof._adapters.wrappers import (
    TIMEOUT_GUARANTEE,
    WRAPPER_FEATURES,
    WRAPPER_LIMITS,
    StatefulReader,
    loader_arguments,
    sample_transform,
)
from loaderproof._contract import Adapter, Promises, Setup, Unsupported

README = "https://pypi.org/project/litdata/0.2.76/"


def write_chunks(folder: str, samples: Iterable[Any], chunk_size: int) -> None:
    """The writer behind `optimize`, which would start processes of its own."""
    cache = Cache(folder, chunk_size=chunk_size)
    for index, sample in enumerate(samples):
        cache[index] = sample
    cache.done()
    cache.merge()


class LitData(Adapter):
    name = "litdata"
    version = version("litdata")

    def promises(self, setup: Setup) -> Promises:
        if not len(setup.source):
            raise Unsupported("LitData writes no dataset without samples")
        resumes = dict.fromkeys((*RESUMING, *RESIZING), f"{README}#pause-resume")
        return Promises(
            features=WRAPPER_FEATURES | {"file_sizes", "evaluation"},
            tail="keep" if setup.evaluation else "drop",
            tail_bound=(setup.world_size or 1) * max(setup.workers, 1) * (setup.batch_size or 1) - 1,
            resume_after_last_step="next",
            shuffle_buffer=file_sizes(setup)[0],  # it shuffles the chunks, and within each chunk
            seeds_globals=True,
            guarantees=TIMEOUT_GUARANTEE | resumes,
            limits=WRAPPER_LIMITS | {"SHARD-02": f"{README}#shuffle"},
            inherited=DATALOADER_FAULTS,
        )

    def prepare(self, setup: Setup) -> None:
        chunks = str(setup.workdir / "chunks")
        if setup.file_sizes is None or len(setup.file_sizes) == 1:
            write_chunks(chunks, setup.source, file_sizes(setup)[0])
            return
        for path, samples in contents(setup):
            write_chunks(f"{path}.part", samples, len(samples))
        merge_datasets(written(setup, ".part"), chunks)

    def open(self, setup: Setup, states: Sequence[Any] | None = None) -> StatefulReader:
        seed_process(setup)
        # None drops on several ranks only, and a job must keep the setting with which it began.
        drop_last = False if setup.evaluation else setup.drop_last or None
        dataset = StreamingDataset(
            str(setup.workdir / "chunks"),
            shuffle=setup.shuffle,
            drop_last=states[0]["dataset"]["drop_last"] if states else drop_last,
            transform=sample_transform(setup),
            **({} if setup.seed is None else {"seed": setup.seed}),
        )
        loader = StreamingDataLoader(dataset, **loader_arguments(setup))
        return StatefulReader(loader, setup).resumed(setup, states)
