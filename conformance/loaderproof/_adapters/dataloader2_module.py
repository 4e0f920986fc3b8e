"""The adapter for any module that offers the DataLoader2 API."""

import importlib
import inspect
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from torch.utils.data import IterDataPipe

from loaderproof._adapters.pipeline import PIPE_FEATURES, SHUFFLE_BUFFER, build_pipeline, write_files
from loaderproof._adapters.states import own_state
from loaderproof._adapters.tuning import is_chunked, unchunk
from loaderproof._contract import Adapter, Promises, Setup


def _takes(function: Any, parameter: str) -> bool:
    return function is not None and parameter in inspect.signature(function).parameters


class DataLoader2Reader:
    def __init__(self, loader: Any, flatten: bool = False) -> None:
        self.loader, self.flatten = loader, flatten
        # Looked up once: a signature takes longer to read than a small state takes to make.
        small = _takes(getattr(type(loader), "state_dict", None), "include_graph")
        self._state_options = {"include_graph": False} if small else {}

    def epoch(self, number: int) -> Iterator[Any]:
        return unchunk(iter(self.loader), self.flatten)

    def length(self) -> int:
        return len(self.loader)

    def state(self) -> Any:
        return self.loader.state_dict(**self._state_options)

    def close(self) -> None:
        self.loader.shutdown()


class DataLoader2Module(Adapter):
    """Options that the original API lacks are used where the module's signatures have them."""

    def __init__(self, module: str) -> None:
        self.api = importlib.import_module(module)
        self.name = module
        self.version = str(getattr(sys.modules[module.partition(".")[0]], "__version__", ""))
        workers = getattr(self.api, "MultiProcessingReadingService", None)
        optional = {
            "evaluation": _takes(getattr(self.api, "DistributedReadingService", None), "uneven"),
            "timeout": _takes(workers, "timeout"),
            "any_layout": _takes(self.api.DataLoader2, "seed_per_item"),
            "endless": "cycle" in IterDataPipe.functions,
            "cache": "in_memory_cache" in IterDataPipe.functions,
            "dispatch": "sharding_round_robin_dispatch" in IterDataPipe.functions,
        }
        self.features = PIPE_FEATURES | {name for name, offered in optional.items() if offered}

    def promises(self, setup: Setup) -> Promises:
        # The ranks stop with the shortest, and each shard may be one item longer than another.
        shards = (setup.world_size or 1) * max(setup.workers, 1)
        item = (setup.batch_size or 1) if setup.any_layout else 1
        return Promises(
            features=self.features,
            tail="keep" if setup.evaluation else "drop",
            tail_bound=(shards - 1) * item,
            shuffle_buffer=SHUFFLE_BUFFER,
            dataloader2=self.api.__name__,
        )

    def prepare(self, setup: Setup) -> None:
        write_files(setup)

    def open(self, setup: Setup, states: Sequence[Any] | None = None) -> DataLoader2Reader:
        options = {"seed_per_item": True} if setup.any_layout else {}
        loader = self.api.DataLoader2(self.graph(setup), reading_service=self.service(setup), **options)
        if setup.seed is not None:
            loader.seed(setup.seed)
        if states is not None:
            loader.load_state_dict(self.state_to_load(setup, states))
        return DataLoader2Reader(loader, is_chunked(setup))

    def graph(self, setup: Setup) -> Any:
        return build_pipeline(setup)

    def state_to_load(self, setup: Setup, states: Sequence[Any]) -> Any:
        return own_state(setup, states)

    def distributed_options(self, setup: Setup) -> dict[str, Any]:
        return {"uneven": "keep"} if setup.evaluation else {}

    def worker_service(self, setup: Setup) -> Any:
        timeout = {} if setup.timeout is None else {"timeout": setup.timeout}
        return self.api.MultiProcessingReadingService(setup.workers, setup.start_method, **timeout)

    def service(self, setup: Setup) -> Any:
        services = []
        if setup.world_size != 1 or setup.mesh:
            services.append(self.api.DistributedReadingService(**self.distributed_options(setup)))
        if setup.workers:
            services.append(self.worker_service(setup))
        if not services:
            return self.api.InProcessReadingService()
        return services[0] if len(services) == 1 else self.api.SequentialReadingService(*services)
