"""Dealing items out in turn."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator
from typing import Any

from dataloader2._core.torch_imports import SHARDING_PRIORITIES, ChildPipe, DemuxContainer, IterDataPipe
from dataloader2.datapipes._base import Pipe, functional, length_of


@functional("sharding_round_robin_dispatch")
class ShardingRoundRobinDispatcher(Pipe):
    """Marks what precedes it to run once a rank, in a process that deals its items to the workers.

    It also splits the items over the ranks, unless a filter on its path does.
    """

    state_options = ("sharding_group_filter",)
    exact_length = True

    def __init__(self, source_datapipe: Any, sharding_group_filter: int | None = None) -> None:
        if sharding_group_filter not in (None, SHARDING_PRIORITIES.MULTIPROCESSING):
            raise NotImplementedError(
                "sharding_round_robin_dispatch deals to workers: "
                "pass no argument, or SHARDING_PRIORITIES.MULTIPROCESSING."
            )
        super().__init__(source_datapipe)
        self.sharding_group_filter = sharding_group_filter
        self.rank = 0
        self.world_size = 1

    def _split_over_ranks(self, rank: int, world_size: int) -> None:
        self.rank, self.world_size = rank, world_size

    def __iter__(self) -> Iterator[Any]:
        yield from itertools.islice(self.source_datapipe, self.rank, None, self.world_size)

    def __len__(self) -> int:
        return len(range(self.rank, length_of(self.source_datapipe), self.world_size))


class _Turns:
    def __init__(self, children: int) -> None:
        self.children = children
        self.dealt = 0

    def __call__(self, item: Any) -> int:
        self.dealt += 1
        return (self.dealt - 1) % self.children


class _RoundRobinContainer(DemuxContainer):
    state_options = ("buffer_size",)

    def get_next_element_by_instance(self, instance_id: int) -> Iterator[Any]:
        if self._datapipe_iterator is None and self._child_stop[instance_id]:  # a pass begins
            self.classifier_fn = _Turns(self.num_instances)
        yield from super().get_next_element_by_instance(instance_id)

    def get_length_by_instance(self, instance_id: int) -> int:
        return len(range(instance_id, length_of(self.main_datapipe), self.num_instances))


@functional("round_robin_demux")
class RoundRobinDemultiplexer(IterDataPipe[Any]):
    """A list of `num_instances` pipes, of which number `k mod num_instances` gets item k."""

    def __new__(cls, datapipe: IterDataPipe[Any], num_instances: int, buffer_size: int = 1000) -> Any:
        if num_instances < 1:
            raise ValueError(f"round_robin_demux needs at least one instance, but got {num_instances}.")
        if num_instances == 1:
            warnings.warn("round_robin_demux with one instance gives back its source.", stacklevel=2)
            return [datapipe]
        turns = _Turns(num_instances)
        container = _RoundRobinContainer(datapipe, num_instances, turns, False, buffer_size)  # type: ignore[abstract]
        return [ChildPipe(container, number) for number in range(num_instances)]
