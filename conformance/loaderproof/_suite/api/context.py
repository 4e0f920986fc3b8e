"""What an exercise works with: the module under test, and a way to record what it did."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from torch.utils.data.datapipes.iter import IterableWrapper

from loaderproof._contract import Unsupported
from loaderproof._history import events
from loaderproof._remote.rank import Rank
from loaderproof._scenarios.exercise import EPOCHS, Exercise, Seen

# More than any exercise should yield, so that an endless loader is reported by its items.
_MOST_ITEMS = 2000


@dataclass(frozen=True)
class Recorder:
    """Records from any process, and survives the loader's copying."""

    folder: Path
    rank: int

    def __call__(self, name: str, value: Any, label: str = "") -> None:
        events.append(self.folder, Seen(name, value, label), self.rank)


@dataclass(frozen=True)
class Closer:
    """Lets the rank shut a loader down, which also keeps its hooks from running at a collection."""

    loader: Any

    def epoch(self, number: int) -> Iterator[Any]:
        yield from self.loader

    def close(self) -> None:
        self.loader.shutdown()


def take(iterator: Iterator[Any], count: int = _MOST_ITEMS) -> list[Any]:
    # A bare `islice` would call `iter` on the iterator, which an implementation may take for a new epoch.
    return list(islice(iter(iterator.__next__, object()), count))


def read(loader: Any) -> list[Any]:
    return take(iter(loader))


def read_epochs(loader: Any) -> list[list[Any]]:
    return [read(loader) for _ in range(EPOCHS)]


class Context:
    def __init__(self, scenario: Exercise, rank: Rank) -> None:
        self.scenario, self.rank = scenario, rank
        self.see = Recorder(rank.folder, rank.index)
        self._module = rank.adapter.promises(rank.setup).dataloader2 or ""

    def run(self, programs: dict[str, Any]) -> None:
        name = self.scenario.exercise
        if self.scenario.needs_group and name != "late_group":
            self.rank.join_group()
        if baseline := programs.get(f"{name}_with_torch"):
            baseline(self)  # torch's own doing, which must not be charged to the loader
        with self.rank.calling(f"the program {name}"):
            programs[name](self)

    def api(self, path: str) -> Any:
        """A name of the module, such as "DataLoader2" or "graph.find_dps"."""
        place, _, name = path.rpartition(".")
        try:
            holder = importlib.import_module(self._module)
            if place:
                holder = getattr(holder, place, None) or importlib.import_module(f"{self._module}.{place}")
            return getattr(holder, name)
        except (ImportError, AttributeError) as error:
            raise Unsupported(f"{self._module} has no {path} ({error})") from None

    def functional(self, pipe: Any, name: str) -> Any:
        """A method that the implementation adds to torch's pipes."""
        if name not in type(pipe).functions:
            raise Unsupported(f"{self._module} does not give pipes the method {name}")
        return getattr(pipe, name)

    def attempt(self, name: str, action: Callable[[], Any], label: str) -> None:
        """Record what `action` returns or raises."""
        try:
            self.see(name, {"gave": action()}, label)
        except Unsupported:
            raise
        except Exception as error:
            self.see(name, {"raised": type(error).__name__, "message": str(error)[:300]}, label)

    def numbers(self) -> Any:
        return IterableWrapper(range(self.scenario.size))

    def worker_service(self, **options: Any) -> Any:
        service = self.api("MultiProcessingReadingService")
        return service(self.scenario.workers, self.scenario.start_method, **options)

    def service(self, **worker_options: Any) -> Any:
        """The usual services for the scenario's ranks and workers."""
        services = [self.api("DistributedReadingService")()] if self.scenario.ranks > 1 else []
        if self.scenario.workers:
            services.append(self.worker_service(**worker_options))
        if len(services) > 1:
            return self.api("SequentialReadingService")(*services)
        return services[0] if services else self.api("InProcessReadingService")()

    def loader(self, pipe: Any, service: Any = None, adapters: Any = None) -> Any:
        service = self.service() if service is None else service
        return self.keep(self.api("DataLoader2")(pipe, datapipe_adapter_fn=adapters, reading_service=service))

    def keep(self, loader: Any) -> Any:
        self.rank.readers.append(Closer(loader))
        return loader
