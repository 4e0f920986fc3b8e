"""Adapters that are no library: the ceiling, and a control that is slower on purpose."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from loaderproof import Adapter, Promises, Setup
from loaderproof.bench_api import Groups, TorchMap, stack_arrays


class _PlainLoop:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    def epoch(self, number: int) -> Iterator[Any]:
        if self.setup.batch_size is None:
            return map(self.setup.transform, self.setup.source)
        groups = Groups(self.setup)
        return (stack_arrays(groups[index]) for index in range(len(groups)))

    def close(self) -> None:
        pass


class Ceiling(Adapter):
    """The work of a workload in one process, with no loader."""

    name = "ceiling"

    def promises(self, setup: Setup) -> Promises:
        return Promises(features={"collate"})

    def open(self, setup: Setup, states: Sequence[Any] | None = None) -> _PlainLoop:
        return _PlainLoop(setup)


@dataclass(frozen=True)
class _Slower:
    transform: Callable[[Any], Any]

    def __call__(self, sample: Any) -> Any:
        started = time.perf_counter()
        result = self.transform(sample)
        until = started + 1.3 * (time.perf_counter() - started)
        while time.perf_counter() < until:
            pass
        return result


class Slowed(TorchMap):
    """torch's DataLoader, with every call of the transform made 30% longer."""

    name = "torch-slowed"

    def promises(self, setup: Setup) -> Promises:
        return replace(super().promises(setup), features={"collate"})

    def open(self, setup: Setup, states: Sequence[Any] | None = None) -> Any:
        return super().open(replace(setup, transform=_Slower(setup.transform)), states)
