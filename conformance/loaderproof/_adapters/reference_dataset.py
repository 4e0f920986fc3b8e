"""This project's `from_dataset`, over an ordinary Dataset or IterableDataset."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils.data import IterableDataset, default_collate

from loaderproof._adapters import reference_version
from loaderproof._adapters.mesh import data_parallel_mesh
from loaderproof._adapters.reference import LOOP_FEATURES, ReferenceReader
from loaderproof._adapters.torch_map import Transformed, as_it_is
from loaderproof._adapters.tuning import TUNING_FEATURES, group_size, is_chunked
from loaderproof._contract import Adapter, Promises, Setup
from loaderproof._spec import REQUIREMENTS


class Streamed(IterableDataset[Any]):
    def __init__(self, setup: Setup) -> None:
        self.source, self.endless = setup.source, setup.endless

    def __iter__(self) -> Iterator[Any]:
        yield from self.source
        while self.endless:
            yield from self.source


@dataclass(frozen=True)
class TransformBatch:
    """Every worker reads a whole stream, so its transform belongs after the split: in `collate_fn`."""

    transform: Callable[[Any], Any]
    collate: Callable[[list[Any]], Any]

    def __call__(self, samples: list[Any]) -> Any:
        return self.collate([self.transform(sample) for sample in samples])


class ReferenceDataset(Adapter):
    name = "reference-dataset"
    concurrent_runs = True

    def __init__(self) -> None:
        self.api, self.version = importlib.import_module("dataloader2"), reference_version()

    def promises(self, setup: Setup) -> Promises:
        return Promises(
            features={"drop_last", "collate", "evaluation", "timeout", "late_group", "endless"}
            | LOOP_FEATURES
            | TUNING_FEATURES,
            tail="keep" if setup.evaluation else "drop",
            short_batches=1,
            shuffle_buffer=1000 if setup.stream or setup.endless else None,  # the default
            guarantees=dict.fromkeys(REQUIREMENTS, "docs/from-dataloader.md"),
        )

    def open(self, setup: Setup, states: Sequence[Any] | None = None) -> ReferenceReader:
        collate: Any = default_collate if setup.collate else list
        dataset: Any
        if setup.stream or setup.endless:
            dataset = Streamed(setup)
            collate = TransformBatch(setup.transform, collate) if setup.batch_size else setup.transform
        else:
            dataset = Transformed(setup)
            collate = collate if setup.batch_size else as_it_is
        if setup.tuned:  # without a collate_fn, batches are stacked straight into shared memory
            collate = list if is_chunked(setup) else None
        loader = self.api.from_dataset(
            dataset,
            group_size(setup) if is_chunked(setup) else setup.batch_size,
            setup.shuffle,
            num_workers=setup.workers,
            num_threads=setup.threads or 0,
            collate_fn=collate,
            drop_last=setup.drop_last,
            multiprocessing_context=setup.start_method,
            timeout=setup.timeout,
            seed=setup.seed,
            uneven="keep" if setup.evaluation else "drop",
            **({"process_group": data_parallel_mesh(setup)} if setup.mesh else {}),
        )
        if states is not None:
            loader.load_state_dict(list(states))
        return ReferenceReader(loader, setup)
