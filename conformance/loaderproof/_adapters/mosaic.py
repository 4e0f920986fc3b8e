"""MosaicML Streaming's StreamingDataset and StreamingDataLoader, over MDS shards on the local disk."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from typing import Any

from streaming import MDSWriter, StreamingDataLoader, StreamingDataset
from streaming.base.util import merge_index
from torch.utils.data import default_collate

from loaderproof._adapters.files import contents
from loaderproof._adapters.mesh import need_neighbours
from loaderproof._adapters.states import RESUMING
from loaderproof._adapters.torch_map import SEEDING_FAULTS, from_torch, seed_process
from loaderproof._adapters.wrappers import (
    TIMEOUT_GUARANTEE,
    WRAPPER_FEATURES,
    WRAPPER_LIMITS,
    StatefulReader,
    loader_arguments,
    sample_transform,
)
from loaderproof._contract import Adapter, Promises, Setup, Unsupported

DOCS = "https://docs.mosaicml.com/projects/streaming/en/stable/distributed_training"
_ENCODINGS = {int: "int", str: "str"}


class Transformed(StreamingDataset):  # type: ignore[misc]
    def __init__(self, transform: Callable[[Any], Any], **options: Any) -> None:
        super().__init__(**options)
        self.transform = transform

    def __getitem__(self, index: int) -> Any:
        return self.transform(super().__getitem__(index))


class Counted:
    """The loader counts a batch by the length of its first value, which a list of samples lacks."""

    def __init__(self, collate: Callable[[list[Any]], Any] | None) -> None:
        self.collate = collate or default_collate

    def __call__(self, samples: list[Any]) -> dict[str, Any]:
        return {"rows": range(len(samples)), "batch": self.collate(samples)}


class MosaicReader(StatefulReader):
    def batches(self) -> Iterator[Any]:
        return (counted["batch"] for counted in self.loader)


class Mosaic(Adapter):
    name = "mosaic"
    version = version("mosaicml-streaming")

    def promises(self, setup: Setup) -> Promises:
        if not len(setup.source):
            raise Unsupported("a StreamingDataset refuses a stream without samples")
        need_neighbours(setup, "Streaming")
        resumes = dict.fromkeys((*RESUMING, "CKPT-09"), f"{DOCS}/fast_resumption.html")
        elastic = dict.fromkeys(
            ("ELASTIC-04", "ELASTIC-05", "ELASTIC-07"), f"{DOCS}/elastic_determinism.html"
        )
        return Promises(
            features=WRAPPER_FEATURES | {"file_sizes", "any_layout", "mesh"},
            tail="pad",
            resume_after_end="nothing",
            shuffle_buffer=2**18,  # the least default of `shuffle_block_size`
            seeds_globals=True,
            guarantees=TIMEOUT_GUARANTEE | elastic | resumes,
            limits=WRAPPER_LIMITS,
            inherited=from_torch("FAULT-04", "FAULT-05", "RES-02", "RES-04", "SEED-13") | SEEDING_FAULTS,
        )

    def prepare(self, setup: Setup) -> None:
        columns = {name: _ENCODINGS.get(type(value), "ndarray") for name, value in setup.source[0].items()}
        parts = []
        for path, samples in contents(setup):
            with MDSWriter(out=path, columns=columns) as writer:
                for sample in samples:
                    writer.write(sample)
            parts.append(f"{path}/index.json")
        merge_index(parts, str(setup.workdir))

    def open(self, setup: Setup, states: Sequence[Any] | None = None) -> StatefulReader:
        if os.environ.get("LOCAL_WORLD_SIZE") != os.environ.get("WORLD_SIZE"):
            raise Unsupported("each node needs shared memory of its own, and the suite's nodes share a host")
        seed_process(setup)
        arguments = loader_arguments(setup)
        arguments["collate_fn"] = Counted(arguments["collate_fn"])
        dataset = Transformed(
            sample_transform(setup),
            local=str(setup.workdir),
            batch_size=arguments["batch_size"],
            shuffle=setup.shuffle,
            replication=math.prod(size for name, size in setup.mesh if name != "dp") if setup.mesh else None,
            **({} if setup.seed is None else {"shuffle_seed": setup.seed}),
        )
        loader = StreamingDataLoader(dataset, drop_last=setup.drop_last, **arguments)
        return MosaicReader(loader, setup).resumed(setup, states)
